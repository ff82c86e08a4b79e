// The conversation, the list of chats, and what the buttons and keys do.
import { drawAnswer, element, isEmpty, newAnswer, takeEvent, textOf } from "./answer.js";
import { streamChat } from "./client.js";
import { attach, equipAttaching, forgetImages, keepImages, takeAttached, thumbnailOf } from "./images.js";
import { awaitModel, chosenModel, hasChoice, preferModel, refreshModels, takePick } from "./models.js";
import { deleteChat, loadChat, loadChats, saveChat } from "./saved.js";
import { apiKey, fields, requestFor, wantsJson } from "./settings.js";

// The browser often shares its cores with the model, so drawing takes a fifth of one at most.
const DRAW_EVERY_MS = 80;
const REST_PER_DRAW = 4;
const PANELS = ["chats", "settings"];
const narrow = matchMedia("(max-width: 60rem)");
const $ = (id) => document.getElementById(id);
const copyOf = (template) => $(template).content.firstElementChild.cloneNode(true);
const newId = () => Math.random().toString(36).slice(2);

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

function fillBox(box, text) {
  if (box.value !== text) box.value = text;
  box.style.height = "auto";
  if (text) box.style.height = `${box.scrollHeight + box.clientTop * 2 + 1}px`; // it is rounded down
}

const setPrompt = (text) => fillBox($("prompt"), text);

// The box grows with its text, and Enter sends its form.
function equipBox(box) {
  box.oninput = () => fillBox(box, box.value);
  box.onkeydown = (event) => {
    const isComposing = event.isComposing || event.keyCode === 229; // Safari tells only by the code
    if (event.key !== "Enter" || event.shiftKey || isComposing) return;
    event.preventDefault();
    box.form.requestSubmit();
  };
}

function startEditing(index, text) {
  const editor = $("messages").children[index].querySelector(".editor");
  editor.hidden = false;
  fillBox(editor.firstElementChild, text);
  editor.firstElementChild.focus();
}

function viewOfQuestion({ text, images }, index) {
  const view = copyOf("question");
  const [edit, editor, box] = [".edit", ".editor", "textarea"].map((part) => view.querySelector(part));
  view.querySelector(".user").textContent = text;
  view.querySelector(".images").append(...(images ?? []).map(thumbnailOf));
  equipBox(box);
  edit.onclick = () => startEditing(index, text);
  view.querySelector(".cancel").onclick = () => {
    editor.hidden = true;
    edit.focus();
  };
  editor.onsubmit = (event) => {
    event.preventDefault();
    const edited = box.value.trimEnd();
    if (!edited && !images) return;
    ask([...chat.messages.slice(0, index), { role: "user", text: edited, images }], () => startEditing(index, edited));
  };
  return view;
}

function viewOf(message, index) {
  if (message.role === "user") return viewOfQuestion(message, index);
  const view = copyOf("answer");
  const copy = view.querySelector(".copy");
  copy.hidden = !navigator.clipboard; // plain HTTP has it only on loopback
  copy.onclick = () => navigator.clipboard.writeText(textOf(message.content)).catch(showError);
  view.querySelector(".regenerate").onclick = () => ask(chat.messages.slice(0, index));
  drawAnswer(view, message, false);
  return view;
}

// The address names the chat, so that reloading comes back to it.
function showChat(shown) {
  chat = shown;
  history.replaceState(null, "", `#${chat.id}`);
  $("notice").textContent = "";
  $("messages").replaceChildren(...chat.messages.map(viewOf));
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
    const title = (messages[0].text || messages[0].images[0].name).slice(0, 100);
    const open = element("button", { className: "open", title }, title);
    open.setAttribute("aria-current", id === chat.id);
    open.onclick = () => openChat(id);
    const remove = element("button", { className: "delete", ariaLabel: `Delete: ${title}` }, "×");
    remove.onclick = async () => {
      if (!confirm(`Delete the chat “${title}”?`)) return;
      if (id === chat.id) await openChat();
      deleteChat(id);
      forgetImages(messages);
      listChats();
    };
    return element("li", {}, open, remove);
  });
  $("chat-list").replaceChildren(...items);
}

async function openChat(id) {
  answering?.aborter.abort();
  await answering?.ended;
  if (narrow.matches) for (const name of PANELS) showPanel(name, false);
  $("error").textContent = "";
  showChat(loadChat(id) ?? { id: newId(), messages: [] });
  preferModel(chat.messages.at(-1)?.model).catch(showError);
  listChats();
  $("prompt").focus();
}

function keepChat() {
  if (saveChat(chat)) keepImages(chat.messages).catch(showError);
  else showError(new Error("This chat is not saved: the browser's storage is full or turned off."));
  listChats();
}

// Until the returned function is called. A table or a listing is one block, which is read whole.
function keepDrawing() {
  let timer;
  const draw = () => {
    const start = performance.now();
    drawLast(true);
    timer = setTimeout(draw, Math.max(DRAW_EVERY_MS, REST_PER_DRAW * (performance.now() - start)));
  };
  draw();
  return () => clearTimeout(timer);
}

async function receive(answer, messages, signal) {
  const stopDrawing = keepDrawing();
  try {
    await awaitModel(signal, () => (answer.awaitsModel = true)).finally(() => delete answer.awaitsModel);
    if (hasChoice()) answer.model = chosenModel();
    const body = await requestFor(messages, chosenModel());
    for await (const event of streamChat(body, apiKey(), signal)) takeEvent(answer, event);
  } catch (error) {
    if (!signal.aborted) showError(error);
  }
  stopDrawing();
  drawLast(false);
}

function setAnswering(state) {
  answering = state;
  const [shown, hidden] = state ? [$("stop"), $("send")] : [$("send"), $("stop")];
  if (document.activeElement === hidden) $("prompt").focus();
  shown.hidden = false;
  hidden.hidden = true;
  $("picker").disabled = Boolean(state);
}

// Answers `messages`. If nothing comes of it, the chat is as it was, and `giveBack` is called.
function ask(messages, giveBack) {
  if (answering) return;
  $("error").textContent = "";
  const before = chat;
  // Later exchanges would be lost, so they stay behind in a chat of their own.
  const branches = messages.length + 1 < before.messages.length;
  const answer = newAnswer(wantsJson());
  showChat({ id: branches ? newId() : before.id, messages: [...messages, answer] });
  if (branches) $("notice").textContent = "This is now a new chat. The one that it came from is under Chats.";
  $("prompt").focus();

  const aborter = new AbortController();
  const ended = receive(answer, messages, aborter.signal).then(() => {
    setAnswering(null);
    if (answer.finish || !isEmpty(answer)) return keepChat();
    showChat(before);
    giveBack?.();
  });
  setAnswering({ aborter, ended });
}

$("composer").onsubmit = (event) => {
  event.preventDefault();
  const text = $("prompt").value.trimEnd();
  const images = answering ? undefined : takeAttached();
  if ((!text && !images) || answering) return;
  setPrompt("");
  ask([...chat.messages, { role: "user", text, images }], () => {
    setPrompt(`${text}\n${$("prompt").value}`.trimEnd());
    attach(images ?? []);
  });
};
equipAttaching(showError);
equipBox($("prompt"));
$("picker").onchange = () => {
  $("error").textContent = "";
  takePick().catch(showError);
};
$("stop").onclick = () => answering?.aborter.abort();
$("new-chat").onclick = () => openChat();
for (const name of PANELS) $(`show-${name}`).onclick = () => showPanel(name, $(name).hidden);
fields.key.onchange = () => {
  $("error").textContent = "";
  refreshModels().catch(showError);
};

addEventListener("keydown", (event) => {
  if (event.key !== "Escape" || event.isComposing) return;
  if (answering) return answering.aborter.abort();
  const editor = event.target.closest?.(".editor");
  if (editor) return editor.querySelector(".cancel").click();
  for (const name of PANELS) showPanel(name, false);
  $("prompt").focus();
});
addEventListener("resize", $("prompt").oninput);
addEventListener("storage", listChats);
// Models may have been pulled or unloaded meanwhile. A failure shows at the next message.
addEventListener("focus", () => refreshModels().catch(() => {}));
addEventListener("pagehide", () => answering && keepChat());

await openChat(location.hash.slice(1));
refreshModels().catch(showError);
