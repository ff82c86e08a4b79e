// A message's images: attaching, showing, sending and keeping them. Each is {id, name}.
import { element } from "./answer.js";
import { canSee } from "./models.js";
import { deleteFile, loadChats, loadFile, saveFile } from "./saved.js";

const SERVER_READS = ["image/png", "image/jpeg", "image/webp", "image/gif"];
const MOST_MIB = 32; // whose base64 leaves a third of a request for the rest
const THUMBNAIL_SIDE = 448;
const $ = (id) => document.getElementById(id);

const files = new Map(); // by id, those that were attached in this tab
const unsaved = new Set();
let attached = [];

const fileOf = async (id) => files.get(id) ?? (await loadFile(id));
const imagesIn = (messages) => messages.flatMap(({ images }) => images ?? []);

// A canvas needs no URL, so the page's policy need allow no other source of images.
async function draw(file, longestSide = Infinity) {
  const bitmap = await createImageBitmap(file);
  const scale = Math.min(1, longestSide / Math.max(bitmap.width, bitmap.height));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
  const canvas = element("canvas", { width, height });
  const context = Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" });
  context.drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  return canvas;
}

export function thumbnailOf({ id, name }) {
  const item = element("li", { title: name });
  fileOf(id)
    .then((file) => draw(file, THUMBNAIL_SIDE))
    .then((canvas) => item.prepend(Object.assign(canvas, { role: "img", ariaLabel: name })))
    .catch(() => item.prepend(element("span", { className: "hint" }, `${name} was not kept`)));
  return item;
}

export function attach(images) {
  attached.push(...images);
  for (const image of images) {
    const item = thumbnailOf(image);
    const remove = element("button", { type: "button", ariaLabel: `Remove: ${image.name}` }, "×");
    remove.onclick = () => {
      attached = attached.filter((other) => other !== image);
      files.delete(image.id);
      item.remove();
      $("prompt").focus();
    };
    item.append(remove);
    $("attached").append(item);
  }
}

// Undefined if there are none.
export function takeAttached() {
  $("attached").replaceChildren();
  return attached.length ? attached.splice(0) : undefined;
}

// It is copied, since the browser cannot read a file that has changed or moved since it was chosen.
async function readImage(file) {
  const check = ({ size }) => {
    if (size > MOST_MIB << 20) throw new Error(`${file.name} is larger than ${MOST_MIB} MiB.`);
  };
  check(file);
  const isRead = SERVER_READS.includes(file.type);
  const canvas = await draw(file, isRead ? 1 : Infinity).catch(() => {
    throw new Error(`${file.name} is damaged, or is no image that this browser can read.`);
  });
  const bytes = isRead ? await file.arrayBuffer() : await new Promise((done) => canvas.toBlob(done));
  const copy = new Blob([bytes]); // with no type, which came only from the file's name
  check(copy);
  const id = crypto.getRandomValues(new Uint32Array(4)).join("-");
  files.set(id, copy);
  unsaved.add(id);
  return { id, name: file.name };
}

export function equipAttaching(showError) {
  const take = async (chosen) => {
    $("error").textContent = "";
    if (!canSee()) return showError(new Error("This model cannot see images."));
    for (const file of chosen) await readImage(file).then((image) => attach([image]), showError);
    $("prompt").focus();
  };
  $("attach").onclick = () => $("files").click();
  $("files").onchange = () => {
    take([...$("files").files]);
    $("files").value = "";
  };
  addEventListener("paste", (event) => {
    const { files: pasted, types } = event.clipboardData;
    // Office programs add a picture of the text that was copied.
    const isText = types.includes("text/plain") && types.includes("text/html");
    if (!pasted.length || isText) return;
    event.preventDefault();
    take([...pasted]);
  });
  for (const name of ["dragover", "dragleave", "drop"]) {
    addEventListener(name, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault(); // or the browser would leave the page for the file
      $("composer").classList.toggle("dropping", name === "dragover" && canSee());
      if (name === "drop") take([...event.dataTransfer.files]);
    });
  }
}

async function partOf({ id, name }) {
  const file = await fileOf(id);
  if (!file) return { type: "text", text: `[the image ${name} is no longer available]` };
  const url = await new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${name} cannot be read from the browser's storage.`));
    reader.readAsDataURL(file);
  });
  return { type: "image_url", image_url: { url } };
}

export async function contentOf(text, images) {
  if (!images) return text;
  return [...(await Promise.all(images.map(partOf))), ...(text ? [{ type: "text", text }] : [])];
}

export async function keepImages(messages) {
  const waiting = imagesIn(messages).filter(({ id }) => unsaved.has(id));
  await Promise.all(waiting.map(async ({ id }) => (await saveFile(id, files.get(id))) && unsaved.delete(id)));
  if (waiting.some(({ id }) => unsaved.has(id)))
    throw new Error("This chat's text is saved, but not all its images: the browser's storage is full or turned off.");
}

// For a deleted chat's messages. A chat that branched off from it shares their images.
export function forgetImages(messages) {
  const used = new Set(loadChats().flatMap((chat) => imagesIn(chat.messages).map(({ id }) => id)));
  for (const { id } of imagesIn(messages)) {
    if (!used.has(id)) deleteFile(id);
  }
}
