// The conversation, the list of chats, and what the buttons and keys do.
import { drawAnswer, element, isEmpty, newAnswer, takeEvent, textOf } from "./answer.js";
import { getProperties, streamChat } from "./client.js";
import { deleteChat, loadChat, loadChats, saveChat } from "./saved.js";
import { apiKey, fields, requestFor, showDefaults, wantsJson } from "./settings.js";

const DRAW_EVERY_MS = 80; // the browser often shares its cores with the model
const PANELS = ["chats", "settings"];
const narrow = matchMedia("(max-width: 60rem)");
const $ = (id) => document.getElementById(id);

let chat;
let answering = null; // {aborter, ended} while an answer streams

function showPanel(name, shown) {
  for (const other of shown && narrow.matches ? PANELS : []) showPanel(other, false);
  $(name).hidden = !shown;
  $(`show-${name}`).setAttribute("aria-expanded", shown);
}

function showError(error) {
  const needsKey = error.status === 401;
  const message = needsKey ? "The API key is missing or wrong. Enter it in Settings." : error.message;
  $("error").textContent = message;
  const field = needsKey ? fields.key : error.field;
  if (!field || narrow.matches) return; // there the panel would cover the message
  showPanel("settings", true);
  field.focus();
}

function setPrompt(text) {
  const box = $("prompt");
  if (box.value !== text) box.value = text;
  box.style.height = "auto";
  if (text) box.style.height = `${box.scrollHeight + 1}px`; // it is rounded down;
}

function viewOf(message) {
  if (message.role === "user") return element("div", { className: "user", dir: "auto" }, message.text);
  const view = $("answer").content.firstElementChild.cloneNode(true);
  const copy = view.querySelector(".copy");
  copy.hidden = !navigator.clipboard; // plain HTTP has it only on loopback
  copy.onclick = () => navigator.clipboard.writeText(textOf(message.content)).catch(showError);
  view.querySelector(".regenerate").onclick = () => ask(chat.messages.slice(0, -1));
  drawAnswer(view, message, false);
  return view;
}

function showMessages(messages) {
  chat.messages = messages;
  $("messages").replaceChildren(...messages.map(viewOf));
  $("scroller").scrollTop = $("scroller").scrollHeight;
}

// Follows the end of the answer, unless the reader has scrolled away from it.
function drawLast(isLive) {
  const scroller = $("scroller");
  const following = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  drawAnswer($("messages").lastChild, chat.messages.at(-1), isLive);
  if (following) scroller.scrollTop = scroller.scrollHeight;
}

function listChats() {
  const items = loadChats().map(({ id, messages }) => {
    const title = messages[0].text.slice(0, 100);
    const open = element("button", { className: "open", title }, title);
    open.setAttribute("aria-current", id === chat.id);
    open.onclick = () => openChat(id);
    const remove = element("button", { className: "delete", ariaLabel: `Delete: ${title}` }, "×");
    remove.onclick = async () => {
      if (!confirm(`Delete the chat “${title}”?`)) return;
      if (id === chat.id) await openChat();
      deleteChat(id);
      listChats();
    };
    return element("li", {}, open, remove);
  });
  $("chat-list").replaceChildren(...items);
}

// The address names the chat, so that reloading comes back to it.
async function openChat(id) {
  answering?.aborter.abort();
  await answering?.ended;
  chat = loadChat(id) ?? { id: Math.random().toString(36).slice(2), messages: [] };
  history.replaceState(null, "", `#${chat.id}`);
  if (narrow.matches) for (const name of PANELS) showPanel(name, false);
  $("error").textContent = "";
  showMessages(chat.messages);
  listChats();
  $("prompt").focus();
}

function keepChat() {
  if (!saveChat(chat))
    showError(new Error("This chat is not saved: the browser's storage is full or turned off."));
  listChats();
}

async function receive(answer, body, signal) {
  drawLast(true);
  const drawing = setInterval(drawLast, DRAW_EVERY_MS, true);
  try {
    for await (const event of streamChat(body, apiKey(), signal)) takeEvent(answer, event);
  } catch (error) {
    if (!signal.aborted) showError(error);
  }
  clearInterval(drawing);
  drawLast(false);
}

function setAnswering(state) {
  answering = state;
  const [shown, hidden] = state ? [$("stop"), $("send")] : [$("send"), $("stop")];
  if (document.activeElement === hidden) $("prompt").focus();
  shown.hidden = false;
  hidden.hidden = true;
}

// Answers `messages`. If nothing comes of it, the chat is as it was and `typed` is back in its box.
function ask(messages, typed) {
  if (answering) return;
  $("error").textContent = "";
  let body;
  try {
    body = requestFor(messages);
  } catch (error) {
    return showError(error);
  }
  const before = chat.messages;
  const answer = newAnswer(wantsJson());
  showMessages([...messages, answer]);
  if (typed) setPrompt("");
  $("prompt").focus();

  const aborter = new AbortController();
  const ended = receive(answer, body, aborter.signal).then(() => {
    setAnswering(null);
    if (answer.finish || !isEmpty(answer)) {
      if (!$("model").textContent) describeServer();
      return keepChat();
    }
    showMessages(before);
    if (typed) setPrompt(`${typed}\n${$("prompt").value}`.trimEnd());
  });
  setAnswering({ aborter, ended });
}

async function describeServer() {
  try {
    const properties = await getProperties(apiKey());
    $("model").textContent = properties.model_alias;
    showDefaults(properties.default_generation_settings.params);
  } catch (error) {
    showError(error);
  }
}

$("composer").onsubmit = (event) => {
  event.preventDefault();
  const text = $("prompt").value.trimEnd();
  if (text) ask([...chat.messages, { role: "user", text }], text);
};
$("prompt").oninput = () => setPrompt($("prompt").value);
$("prompt").onkeydown = (event) => {
  const isComposing = event.isComposing || event.keyCode === 229; // Safari tells only by the code
  if (event.key !== "Enter" || event.shiftKey || isComposing) return;
  event.preventDefault();
  $("composer").requestSubmit();
};
$("stop").onclick = () => answering?.aborter.abort();
$("new-chat").onclick = () => openChat();
for (const name of PANELS) $(`show-${name}`).onclick = () => showPanel(name, $(name).hidden);
fields.key.onchange = () => {
  $("error").textContent = "";
  describeServer();
};

addEventListener("keydown", (event) => {
  if (event.key !== "Escape" || event.isComposing) return;
  if (answering) return answering.aborter.abort();
  for (const name of PANELS) showPanel(name, false);
  $("prompt").focus();
});
addEventListener("resize", $("prompt").oninput);
addEventListener("storage", listChats);
addEventListener("pagehide", () => answering && saveChat(chat));

await openChat(location.hash.slice(1));
describeServer();
