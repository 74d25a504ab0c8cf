// A canvas for perturbing an image by hand. The meter is computed here on every pointer move. The
// server predicts each revision of the perturbation, and echoes the revision that it has answered.
// Arrays are CHW, at the model's resolution.

const MAX_UNDO_DEPTH = 40;
// The meter spans this many certified radii.
const METER_RANGE = 4;
// At the default strength, one coat of an attack brush adds this many certified radii.
const ATTACK_COAT_NORM = 0.45;

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const computeNorm = (values) => Math.sqrt(values.reduce((sum, value) => sum + value * value, 0));
const formatDistance = (distance) => String(Number(distance.toPrecision(3)));

function decodeFixedPoint(text, scale) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  return Float32Array.from(new Int16Array(bytes.buffer), (value) => value / scale);
}

function encodeBase64(integers) {
  const bytes = new Uint8Array(integers.buffer);
  let text = "";
  for (let start = 0; start < bytes.length; start += 0x8000) {
    text += String.fromCharCode(...bytes.subarray(start, start + 0x8000));
  }
  return btoa(text);
}

class Painter {
  constructor(root, data) {
    this.select = (selector) => root.querySelector(selector);
    [this.channels, this.height, this.width] = data.shape;
    this.image = decodeFixedPoint(data.image, data.fixedPointScale);
    this.painted = new Float32Array(this.image.length); // the perturbation before any fading
    this.undoStack = [];
    this.stroke = null;
    this.pendingRevision = null;
    this.hasUnsentChanges = false;
    this.defaultStrength = data.isDigit ? 25 : 10;
    this.select(".strength").value = this.defaultStrength;
    this.select("[value=white]").checked = true;
    this.select(".color-brush").hidden = this.select(".color").hidden = this.channels !== 3;
    for (const canvas of root.querySelectorAll("canvas")) {
      Object.assign(canvas, { width: this.width, height: this.height });
    }
    this.bindEvents();
  }

  get brush() {
    return this.select("[name=brush]:checked").value;
  }

  get isAttackBrush() {
    return this.brush in this.data.brushTitles;
  }

  // The server's attack for the selected brush, once it has arrived.
  get attackBrush() {
    return this.data.attackBrush?.name === this.brush ? this.data.attackBrush : undefined;
  }

  get canPaint() {
    return !this.isAttackBrush || Boolean(this.attackBrush?.perturbation);
  }

  bindEvents() {
    const canvas = this.select(".image");
    const cursor = this.select(".cursor");
    const getPoint = (event) => {
      const box = canvas.getBoundingClientRect();
      return [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
    };
    canvas.onpointerdown = (event) => {
      if (this.stroke || event.button || !this.canPaint) return;
      canvas.setPointerCapture(event.pointerId);
      this.startStroke(event.pointerId);
      this.extendStroke(getPoint(event));
    };
    canvas.onpointermove = (event) => {
      const [x, y] = getPoint(event);
      cursor.hidden = event.pointerType === "touch" || Math.max(x, y, 1 - x, 1 - y) > 1;
      const width = `${this.select(".width").value}%`;
      Object.assign(cursor.style, { left: `${100 * x}%`, top: `${100 * y}%`, width });
      if (this.stroke?.pointerId === event.pointerId) this.extendStroke([x, y]);
    };
    canvas.onpointerleave = () => (cursor.hidden = true);
    canvas.onpointerup = canvas.onpointercancel = (event) => {
      if (this.stroke?.pointerId === event.pointerId) this.commitChange();
    };
    this.select(".fill-image").onclick = () => {
      this.startStroke(null);
      this.stroke.coverage.forEach((_, pixel) => this.paintPixel(pixel, 1));
      this.commitChange();
    };
    this.select(".undo").onclick = () => {
      this.painted = this.undoStack.pop();
      this.commitChange();
    };
    this.select(".clear").onclick = () => {
      this.pushUndoState();
      this.painted.fill(0);
      this.commitChange();
    };
    this.select(".lock").onchange = () => this.commitChange();
    this.select("fieldset").onchange = (event) => {
      if (event.target.type === "color") this.select("[value=color]").checked = true;
      if (this.isAttackBrush) this.sendRequest();
      this.renderTools();
    };
  }

  pushUndoState() {
    this.undoStack = [...this.undoStack.slice(1 - MAX_UNDO_DEPTH), this.painted.slice()];
  }

  // For each value, how far the selected brush moves it at full strength.
  computeBrushOffsets() {
    if (this.isAttackBrush) {
      const attack = decodeFixedPoint(this.attackBrush.perturbation, this.data.fixedPointScale);
      const norm = (ATTACK_COAT_NORM * this.data.meterUnit * 100) / this.defaultStrength;
      const gain = norm / (computeNorm(attack) || 1);
      return attack.map((value) => gain * value);
    }
    const hex = { white: "#ffffff", black: "#000000" }[this.brush] ?? this.select(".color").value;
    const color = hex.match(/\w\w/g).map((digits) => parseInt(digits, 16) / 255);
    const pixelCount = this.width * this.height;
    return this.image.map((value, index) => {
      return color[Math.floor(index / pixelCount) % 3] - value - this.painted[index];
    });
  }

  startStroke(pointerId) {
    this.pushUndoState();
    this.stroke = {
      pointerId,
      before: this.undoStack.at(-1),
      offsets: this.computeBrushOffsets(),
      strength: this.select(".strength").value / 100,
      coverage: new Float32Array(this.width * this.height),
      lastPoint: null,
    };
  }

  // A stroke that crosses itself does not add up: each pixel keeps its largest coverage.
  paintPixel(pixel, coverage) {
    const { stroke, image } = this;
    if (coverage <= stroke.coverage[pixel]) return;
    stroke.coverage[pixel] = coverage;
    for (let index = pixel; index < image.length; index += stroke.coverage.length) {
      const offset = stroke.before[index] + coverage * stroke.strength * stroke.offsets[index];
      this.painted[index] = clamp(offset, -image[index], 1 - image[index]);
    }
  }

  // Paint an antialiased segment from the previous point. Coordinates are fractions of the image.
  extendStroke([fractionX, fractionY]) {
    const [x1, y1] = [fractionX * this.width - 0.5, fractionY * this.height - 0.5];
    const [x0, y0] = this.stroke.lastPoint ?? [x1, y1];
    const [dx, dy] = [x1 - x0, y1 - y0];
    const reach = (this.select(".width").value / 200) * this.width + 0.5;
    const getRange = (a, b, size) => [
      Math.max(0, Math.floor(Math.min(a, b) - reach)),
      Math.min(size - 1, Math.max(a, b) + reach),
    ];
    const [left, right] = getRange(x0, x1, this.width);
    const [top, bottom] = getRange(y0, y1, this.height);
    for (let y = top; y <= bottom; y++) {
      for (let x = left; x <= right; x++) {
        const t = clamp(((x - x0) * dx + (y - y0) * dy) / (dx * dx + dy * dy || 1), 0, 1);
        const distance = Math.hypot(x - x0 - t * dx, y - y0 - t * dy);
        this.paintPixel(y * this.width + x, Math.min(1, reach - distance));
      }
    }
    this.stroke.lastPoint = [x1, y1];
    this.hasUnsentChanges = true;
    this.renderEdit();
    this.sendStrokeProgress();
  }

  commitChange() {
    this.stroke = null;
    this.renderEdit();
    this.sendRequest();
  }

  // One request is in flight during a stroke, so that a slow server skips revisions.
  sendStrokeProgress() {
    const canSend = this.data.predictsDuringStroke && this.pendingRevision === null;
    if (canSend && this.hasUnsentChanges) this.sendRequest();
  }

  sendRequest() {
    this.pendingRevision = this.sentRevision = Math.random().toString(36).slice(2);
    this.hasUnsentChanges = false;
    const perturbation = encodeBase64(this.integers);
    this.setStateValue("request", { revision: this.sentRevision, perturbation, brush: this.brush });
    this.renderFreshness();
  }

  receiveData(data, setStateValue) {
    const previousIntegers = this.integers;
    Object.assign(this, { data, setStateValue });
    if (data.revision === this.pendingRevision) this.pendingRevision = null;
    this.renderEdit();
    // A new radius changes a faded edit, and either side may have lost its state.
    const hasChanged = previousIntegers?.some((value, index) => value !== this.integers[index]);
    const isUnknown = this.pendingRevision === null && data.revision !== (this.sentRevision ?? "");
    if (hasChanged || isUnknown) this.sendRequest();
    else this.sendStrokeProgress();
    this.renderPredictions();
    this.renderFreshness();
  }

  // Quantize the perturbation exactly as it is sent, and draw it with its meter.
  renderEdit() {
    const { radius, fixedPointScale } = this.data;
    const isLocked = radius > 0 && this.select(".lock").checked;
    const fade = isLocked ? Math.min(1, (0.995 * radius) / computeNorm(this.painted)) : 1;
    // Conversion to integers truncates towards 0, so it cannot leave the ball.
    this.integers = new Int16Array(this.painted.map((value) => value * fade * fixedPointScale));
    const peak = this.integers.reduce((max, value) => Math.max(max, Math.abs(value)), 1);
    this.drawCanvas(".image", (index) => this.image[index] + this.integers[index] / fixedPointScale);
    this.drawCanvas(".perturbation", (index) => 0.5 + (0.5 * this.integers[index]) / peak);
    this.renderMeter(computeNorm(this.integers) / fixedPointScale);
    this.renderTools();
    this.renderFreshness();
  }

  drawCanvas(selector, getValue) {
    const pixelCount = this.width * this.height;
    const pixels = new ImageData(this.width, this.height);
    for (let pixel = 0; pixel < pixelCount; pixel++) {
      for (let channel = 0; channel < 3; channel++) {
        const index = (channel % this.channels) * pixelCount + pixel;
        pixels.data[4 * pixel + channel] = 255 * getValue(index);
      }
      pixels.data[4 * pixel + 3] = 255;
    }
    this.select(selector).getContext("2d").putImageData(pixels, 0, 0);
  }

  renderMeter(distance) {
    const { radius, radiusText, meterUnit, nearestDistance } = this.data;
    const maximum = METER_RANGE * meterUnit;
    const toPercent = (value) => `${Math.min(100, (100 * value) / maximum)}%`;
    const zone = `${distance < radius ? "inside" : "outside"} the radius`;
    this.select(".gauge").classList.toggle("inside", distance < radius);
    this.select(".distance").textContent = formatDistance(distance);
    this.select(".zone").textContent = radius ? zone : "";
    this.select(".fill").style.width = toPercent(distance);
    this.select(".certified").style.width = this.select(".limit").style.left = toPercent(radius);
    this.select(".radius").textContent = radius ? `certified: ${radiusText}` : "nothing certified";
    this.select(".nearest").hidden = this.select(".record").hidden = nearestDistance === null;
    this.select(".nearest").style.left = toPercent(nearestDistance);
    const record = `nearest attack so far: ${formatDistance(nearestDistance ?? 0)}`;
    this.select(".record").textContent = record;
    Object.assign(this.select(".track"), {
      ariaValueNow: distance,
      ariaValueMax: Math.max(maximum, distance),
    });
  }

  renderTools() {
    for (const [name, title] of Object.entries(this.data.brushTitles)) {
      this.select(`[value=${name}] + span`).textContent = `Attack on ${title}`;
    }
    this.select(".undo").disabled = !this.undoStack.length;
    this.select(".clear").disabled = !this.painted.some(Boolean);
    this.select(".lock").disabled = !this.data.radius;
    this.select(".fill-image").disabled = !this.canPaint;
    let hint = "Too hard? An attack brush paints what an attack algorithm would.";
    if (this.isAttackBrush) {
      hint = "This brush paints the pattern that an attack algorithm found. Add coat after coat.";
      if (!this.canPaint) hint = this.attackBrush?.error ?? "Computing this brush…";
    }
    this.select(".hint").textContent = hint;
  }

  renderPredictions() {
    const tiles = this.data.predictions.map((prediction) => {
      const tile = this.select("template").content.firstElementChild.cloneNode(true);
      tile.className = `prediction ${prediction.outcome}`;
      for (const name of ["title", "label", "outcomeText", "detail"]) {
        tile.querySelector(`.${name}`).textContent = prediction[name];
      }
      tile.querySelector(".label").classList.toggle("long", prediction.label.length > 8);
      return tile;
    });
    this.select(".predictions").replaceChildren(...tiles);
    this.select(".summary").textContent = this.data.summary;
  }

  renderFreshness() {
    const isOutdated = this.pendingRevision !== null || this.hasUnsentChanges;
    const isFollowingStroke = this.stroke !== null && this.data.predictsDuringStroke;
    this.select(".results").ariaBusy = String(isOutdated);
    this.select(".results").classList.toggle("outdated", isOutdated && !isFollowingStroke);
  }
}

export default function ({ parentElement, data, setStateValue }) {
  const root = parentElement.querySelector(".painter");
  root.painter ??= new Painter(parentElement, data);
  root.painter.receiveData(data, setStateValue);
}
