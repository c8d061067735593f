const byId = (id) => document.getElementById(id);
const canvas = byId("pad");
const pen = canvas.getContext("2d", { willReadFrequently: true });
const TIMEOUT = 10_000; // milliseconds
const SURE = 0.8; // the confidence from which an answer is shown without a question mark
let stroke = null; // the pointer that is drawing, and where it was
let showsPhoto = false;
let waiting = null; // gives the next picture to send
let busy = false;
let clearings = 0;

// One request at a time, always for the newest picture, so that answers never pile up.
async function ask(picture) {
  waiting = picture;
  if (busy) return;
  busy = true;
  while (waiting) {
    const [next, askedAt] = [waiting, clearings];
    waiting = null;
    const reply = await fetch("/predict", { method: "POST", body: next(), signal: AbortSignal.timeout(TIMEOUT) })
      .then((response) => response.json())
      .catch(() => ({ error: "No answer. Is jaxcnn draw still running, and the picture under 30 MB?" }));
    if (askedAt !== clearings) continue; // It is about a picture that is gone.
    if (reply.error) sayOnly(reply.error, "error");
    else show(reply);
  }
  busy = false;
}

// A browser's toBlob may wait for an idle moment, which a moving pointer never leaves.
function drawing() {
  const text = atob(canvas.toDataURL().split(",")[1]);
  return Uint8Array.from(text, (letter) => letter.charCodeAt(0));
}

function say(text, kind, note = "") {
  Object.assign(byId("answer"), { textContent: text, className: kind });
  byId("note").textContent = note;
}

function sayOnly(text, kind) {
  say(text, kind);
  byId("bars").replaceChildren();
  byId("panels").replaceChildren();
}

function element(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function percent(share) {
  return `${(100 * share).toFixed(0)}%`;
}

function show({ label, confidence, unfamiliar, top, panels }) {
  if (label === null) say("The page is blank.", "quiet");
  else if (unfamiliar) say(`${label}?`, "unsure", "Unfamiliar: unlike the training images");
  else if (confidence < SURE) say(`${label}?`, "unsure", `Unsure: ${percent(confidence)}`);
  else say(label, "", percent(confidence));
  byId("bars").replaceChildren(...top.flatMap(([name, share]) => {
    const bar = element("i", "");
    bar.style.width = percent(share);
    return [element("bdi", name), bar, element("b", percent(share))];
  }));
  panels.forEach(({ title, caption, url, layout }, index) => {
    if (!byId("panels").children[index]) byId("panels").append(byId("panel").content.cloneNode(true));
    const [heading, sheet, text] = byId("panels").children[index].children;
    heading.textContent = title;
    text.textContent = caption;
    Object.assign(sheet.querySelector("img"), { alt: title, src: url });
    for (const name in layout) sheet.style.setProperty(`--${name}`, layout[name]);
  });
}

function wipe() {
  [showsPhoto, waiting, clearings] = [false, null, clearings + 1];
  pen.fillStyle = "white";
  pen.fillRect(0, 0, canvas.width, canvas.height);
}

function drawTo(event) {
  const scale = canvas.width / canvas.clientWidth;
  const [x, y] = [event.offsetX * scale, event.offsetY * scale];
  Object.assign(pen, { lineWidth: 14, lineCap: "round", strokeStyle: "#111" });
  pen.beginPath();
  pen.moveTo(...(stroke.last ?? [x - 0.1, y])); // A line of no length would leave no dot.
  pen.lineTo(x, y);
  pen.stroke();
  stroke.last = [x, y];
  ask(drawing);
}

// The file itself is sent, so that the answer is the one that `jaxcnn predict` gives.
async function openPhoto(file) {
  if (!file) return;
  wipe();
  ask(() => file);
  showsPhoto = true;
  const photo = await createImageBitmap(file).catch(() => null);
  if (!photo) return;
  const scale = canvas.width / Math.max(photo.width, photo.height);
  const [width, height] = [photo.width * scale, photo.height * scale];
  pen.drawImage(photo, (canvas.width - width) / 2, (canvas.height - height) / 2, width, height);
}

canvas.onpointerdown = (event) => {
  if (stroke || event.button !== 0) return; // a second finger, or another button
  if (showsPhoto) wipe();
  stroke = { pointer: event.pointerId };
  drawTo(event);
  canvas.setPointerCapture(event.pointerId);
};
canvas.onpointermove = (event) => {
  if (event.pointerId === stroke?.pointer) drawTo(event);
};
canvas.onpointerup = canvas.onpointercancel = (event) => {
  if (event.pointerId === stroke?.pointer) stroke = null;
};
byId("clear").onclick = () => {
  wipe();
  sayOnly("Draw something, or open a photo.", "quiet");
};
byId("choose").onclick = () => byId("file").click();
byId("file").onchange = ({ target }) => {
  openPhoto(target.files[0]);
  target.value = "";
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  openPhoto(event.dataTransfer.files[0]);
};
byId("clear").click();
