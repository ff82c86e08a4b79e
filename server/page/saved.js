// What the browser keeps. Each chat has its own entry, so that tabs do not undo each other's work.
//
// A chat is {id, changed, messages}. A message is {role: "user", text}, or {role: "assistant",
// reasoning, content, timings, finish, isJson, model} with reasoning and content as [text, drafter]
// runs. It has a model only if there was a choice.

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
