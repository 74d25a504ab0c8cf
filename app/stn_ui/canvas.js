// A drawing pad that sends a PNG data URL after each stroke. `data` is the drawing to restore.
export default function ({ parentElement, data, setStateValue }) {
  const canvas = parentElement.querySelector("canvas");
  const context = canvas.getContext("2d");
  const clearCanvas = () => context.fillRect(0, 0, canvas.width, canvas.height);
  if (!canvas.dataset.ready) {
    canvas.dataset.ready = "yes";
    Object.assign(context, { lineWidth: 18, lineCap: "round", lineJoin: "round", strokeStyle: "#fff" });
    clearCanvas();
    if (data) {
      const savedImage = new Image();
      savedImage.onload = () => context.drawImage(savedImage, 0, 0);
      savedImage.src = data;
    }
  }
  const getPosition = (event) => {
    const scale = canvas.width / canvas.clientWidth;
    return [event.offsetX * scale, event.offsetY * scale];
  };
  const extendStroke = (event) => {
    context.lineTo(...getPosition(event));
    context.stroke();
  };
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    context.beginPath();
    context.moveTo(...getPosition(event));
    extendStroke(event);
  };
  canvas.onpointermove = (event) => canvas.hasPointerCapture(event.pointerId) && extendStroke(event);
  canvas.onpointerup = () => setStateValue("png", canvas.toDataURL("image/png"));
  parentElement.querySelector("button").onclick = () => {
    clearCanvas();
    setStateValue("png", "");
  };
}
