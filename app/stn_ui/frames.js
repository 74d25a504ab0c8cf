// Requests a rerun once every widget is mounted, unless this script run has ended by then.
const POLL_MILLISECONDS = 500;

export default function ({ parentElement, setTriggerValue }) {
  const timer = setInterval(() => {
    if (document.querySelector('[data-testid="stSkeleton"]')) return;
    clearInterval(timer);
    const hasEnded = parentElement.host.closest('[data-stale="true"], [data-test-script-state="notRunning"]');
    if (!hasEnded) setTriggerValue("mounted", true);
  }, POLL_MILLISECONDS);
  return () => clearInterval(timer);
}
