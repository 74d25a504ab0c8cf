// Reports a click or tap on a chart's plot area, as fractions of that area's width and height.
// Plotly's own click event reuses the last hover position, which on a touch screen is that of the
// previous tap.
const MAX_TRAVEL_PIXELS = 10;

export default function ({ data, setTriggerValue }) {
  const controller = new AbortController();
  const options = { capture: true, signal: controller.signal };
  let start = null;

  addEventListener("pointerdown", (event) => {
    const plotArea = event.target.closest?.(`${data.selector} .nsewdrag`);
    start = plotArea && event.button === 0 ? { event, box: plotArea.getBoundingClientRect() } : null;
  }, options);
  // A scroll ends in pointercancel, and so never reaches this listener.
  addEventListener("pointerup", ({ clientX, clientY }) => {
    if (!start) return;
    const { event, box } = start;
    start = null;
    if (Math.hypot(clientX - event.clientX, clientY - event.clientY) > MAX_TRAVEL_PIXELS) return;
    setTriggerValue("tap", [
      (event.clientX - box.left) / box.width,
      (box.bottom - event.clientY) / box.height,
    ]);
  }, options);
  return () => controller.abort();
}
