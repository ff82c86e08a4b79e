// What the browser keeps. Each chat has its own entry, so that tabs do not undo each other's work.
//
// A chat is {id, changed, messages}. A message is {role: "user", text, images}, or
// {role: "assistant", reasoning, content, timings, finish, isJson, model} with reasoning and content
// as [text, drafter] runs. It has a model only if there was a choice.
//
// An image is {id, name}. Its file is in a database apart, so that it never takes a text's room.

const FORMAT = "forerun.1.";
const CHAT = `${FORMAT}chat.`;

// A browser may forbid storage, or have none left. The page then works without it.
function attempt(action) {
  try {
    return action();
  } catch {
    return null;
  }
}

const read = (name) => attempt(() => JSON.parse(localStorage.getItem(name)));

function write(name, value) {
  return attempt(() => {
    localStorage.setItem(name, JSON.stringify(value));
    return true;
  });
}

export function loadChats() {
  const names = attempt(() => Object.keys(localStorage)) ?? [];
  const chats = names.filter((name) => name.startsWith(CHAT)).map(read);
  return chats.filter((chat) => chat?.messages?.length).sort((a, b) => b.changed - a.changed);
}

export const loadChat = (id) => read(CHAT + id);
export const saveChat = (chat) => write(CHAT + chat.id, { ...chat, changed: Date.now() });
export const deleteChat = (id) => attempt(() => localStorage.removeItem(CHAT + id));

let database;

function settled(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = request.oncomplete = resolve;
    request.onerror = request.onabort = reject;
  });
}

async function openDatabase() {
  const request = indexedDB.open(`${FORMAT}images`);
  request.onupgradeneeded = () => request.result.createObjectStore("files");
  await settled(request);
  return request.result;
}

// Gives null if it fails. A lack of room shows only when the transaction ends.
async function withFiles(mode, action) {
  try {
    const transaction = (await (database ??= openDatabase())).transaction("files", mode);
    const request = action(transaction.objectStore("files"));
    await settled(transaction);
    return request.result ?? null;
  } catch {
    return null;
  }
}

export const loadFile = (id) => withFiles("readonly", (files) => files.get(id));
export const saveFile = (id, blob) => withFiles("readwrite", (files) => files.put(blob, id));
export const deleteFile = (id) => withFiles("readwrite", (files) => files.delete(id));

export const loadLastModel = () => read(`${FORMAT}model`);
export const saveLastModel = (id) => write(`${FORMAT}model`, id);

// The API key goes with the tab: other programs may use this address later.
export function loadSettings() {
  const key = attempt(() => sessionStorage.getItem(`${FORMAT}key`)) ?? "";
  return { ...read(`${FORMAT}settings`), key };
}

export function saveSettings({ key, ...others }) {
  attempt(() => sessionStorage.setItem(`${FORMAT}key`, key));
  write(`${FORMAT}settings`, others);
}
