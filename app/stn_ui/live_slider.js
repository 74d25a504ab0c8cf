// A slider that reports its position during a drag. At most one report is in flight, so a slow
// server skips positions instead of falling behind. This function runs after each server update.
export default function ({ parentElement, data, setStateValue }) {
  const input = parentElement.querySelector("input");
  const state = (input.sliderState ??= { inFlight: null, queued: null, dragging: false });

  const showValue = () => {
    parentElement.querySelector("data").textContent = data.texts[input.valueAsNumber];
    input.setAttribute("aria-valuetext", data.texts[input.valueAsNumber]);
  };
  const sendQueued = () => {
    if (state.inFlight !== null || state.queued === null) return;
    state.inFlight = performance.now();
    setStateValue("position", { ...state.queued, sequence: state.inFlight });
    state.queued = null;
  };
  const queuePosition = () => {
    state.queued = { value: data.options[input.valueAsNumber], dragging: state.dragging };
    showValue();
    sendQueued();
  };
  const endDrag = () => {
    if (!state.dragging) return;
    state.dragging = false;
    queuePosition();
  };

  parentElement.querySelector("span").textContent = data.label;
  input.max = data.options.length - 1;
  if (state.inFlight === data.acknowledged) state.inFlight = null;
  sendQueued();
  if (state.inFlight === null && !state.dragging) input.value = data.index;
  showValue();

  input.onpointerdown = () => (state.dragging = true);
  input.oninput = queuePosition;
  input.onchange = input.onpointerup = input.ontouchend = input.onblur = endDrag;
}
