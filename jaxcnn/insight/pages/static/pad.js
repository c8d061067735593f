const byId = (id) => document.getElementById(id);
const canvas = byId("pad");
const pen = canvas.getContext("2d", { willReadFrequently: true });
let last = null; // where the pointer was, while it is down
let showsPhoto = false;
let waiting = null; // gives the next picture to send
let busy = false;

// One request at a time, always for the newest picture, so that answers never pile up.
async function ask(picture) {
  waiting = picture;
  if (busy) return;
  busy = true;
  while (waiting) {
    const next = waiting;
    waiting = null;
    try {
      const reply = await (await fetch("/predict", { method: "POST", body: next() })).json();
      if (reply.error) say(reply.error, true);
      else show(reply);
    } catch {
      say("No answer. Is jaxcnn draw still running, and the picture under 30 MB?", true);
    }
  }
  busy = false;
}

// A browser's toBlob may wait for an idle moment, which a moving pointer never leaves.
function drawing() {
  const text = atob(canvas.toDataURL().split(",")[1]);
  return Uint8Array.from(text, (letter) => letter.charCodeAt(0));
}

function say(text, quiet) {
  byId("answer").textContent = text;
  byId("answer").className = quiet ? "quiet" : "";
}

function element(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function show({ label, top, panels }) {
  say(label ?? "The page is blank.", label === null);
  byId("bars").replaceChildren(...top.flatMap(([name, share]) => {
    const bar = element("i", "");
    bar.style.width = `${100 * share}%`;
    return [element("span", name), bar, element("b", `${(100 * share).toFixed(0)}%`)];
  }));
  panels.forEach(({ title, caption, url }, index) => {
    if (!byId("panels").children[index]) byId("panels").append(byId("panel").content.cloneNode(true));
    const [heading, picture, text] = byId("panels").children[index].children;
    heading.textContent = picture.alt = title;
    text.textContent = caption;
    picture.src = url;
  });
}

function wipe() {
  showsPhoto = false;
  pen.fillStyle = "white";
  pen.fillRect(0, 0, canvas.width, canvas.height);
}

function drawTo(event) {
  const scale = canvas.width / canvas.clientWidth;
  const point = [event.offsetX * scale, event.offsetY * scale];
  Object.assign(pen, { lineWidth: 14, lineCap: "round", strokeStyle: "#111" });
  pen.beginPath();
  pen.moveTo(...(last ?? point));
  pen.lineTo(...point);
  pen.stroke();
  last = point;
  ask(drawing);
}

// The file itself is sent, so that the answer is the one that `jaxcnn predict` gives.
async function openPhoto(file) {
  if (!file) return;
  ask(() => file);
  wipe();
  showsPhoto = true;
  const photo = await createImageBitmap(file).catch(() => null);
  if (!photo) return;
  const scale = canvas.width / Math.max(photo.width, photo.height);
  const [width, height] = [photo.width * scale, photo.height * scale];
  pen.drawImage(photo, (canvas.width - width) / 2, (canvas.height - height) / 2, width, height);
}

canvas.onpointerdown = (event) => {
  if (showsPhoto) wipe();
  canvas.setPointerCapture(event.pointerId);
  drawTo(event);
};
canvas.onpointermove = (event) => last && drawTo(event);
canvas.onpointerup = canvas.onpointercancel = () => (last = null);
byId("clear").onclick = () => {
  wipe();
  ask(drawing);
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
