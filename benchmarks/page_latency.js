// Sets window.latency to a promise of the milliseconds from the next event of `eventType` to the
// first frame with the response. With `status`, the response is a note that contains that text.
// Without it, it is a changed answer, or else the end of the script run. A timeout gives null.
([eventType, status]) => {
  const getText = (selector) => [...document.querySelectorAll(selector)].map((e) => e.textContent).join();
  const previousAnswer = getText(".stn-callout");
  const isRunning = () => !document.querySelector('[data-test-script-state="notRunning"]');
  let hasStarted = false;
  const hasResponded = () => {
    if (status) return getText(".stn-note, .stn-status").includes(status);
    hasStarted ||= isRunning();
    return !["", previousAnswer].includes(getText(".stn-callout")) || (hasStarted && !isRunning());
  };
  window.latency = new Promise((resolve) => {
    addEventListener(eventType, (event) => {
      new MutationObserver((_, observer) => {
        if (!hasResponded()) return;
        observer.disconnect();
        requestAnimationFrame(() => resolve(performance.now() - event.timeStamp));
      }).observe(document.body, {
        subtree: true, childList: true, characterData: true, attributeFilter: ["data-test-script-state"],
      });
    }, { once: true, capture: true });
    setTimeout(() => resolve(null), 120000);
  });
}
