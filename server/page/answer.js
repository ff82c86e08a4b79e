// An answer: built from a stream's events, and drawn. Only the lexer of marked is used, so the
// model's words only ever become text nodes. Images and HTML stay as they were written.
import "./marked.js";

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children) made.append(child);
  return made;
}

export const textOf = (runs) => runs.map(([text]) => text).join("");

export const newAnswer = (isJson) => ({ role: "assistant", reasoning: [], content: [], isJson });
export const isEmpty = (answer) => answer.reasoning.length + answer.content.length === 0;

function extend(runs, text, drafter) {
  if (!text) return;
  if (runs.at(-1)?.[1] === drafter) runs.at(-1)[0] += text;
  else runs.push([text, drafter]);
}

export function takeEvent(answer, event) {
  const { delta = {}, finish_reason: finish } = event.choices[0] ?? {};
  // An event has several tokens only if the others gave no text, such as part of a character.
  const drafter = event.drafters?.at(-1) ?? null;
  extend(answer.reasoning, delta.reasoning_content, drafter);
  extend(answer.content, delta.content, drafter);
  answer.progress = event.prompt_progress;
  answer.timings = event.timings ?? answer.timings;
  answer.finish = finish ?? answer.finish;
}

// The hue follows from the name, so a drafter has the same one everywhere.
function coloured(text, drafter) {
  const span = element("span", { title: `Guessed by ${drafter}` }, text);
  span.dataset.drafter = drafter;
  span.style.setProperty("--hue", [...drafter].reduce((h, c) => ((h + c.charCodeAt()) * 266) % 360, 0));
  return span;
}

// The lexer's tokens have no positions, so this looks for their text in the runs, in order.
class Cursor {
  run = 0; // near the text that was last drawn
  runStart = 0;

  constructor(runs, at) {
    Object.assign(this, { runs, at, text: textOf(runs).replace(/\r(?!\n)/g, "\n") });
  }

  // Moves past a line or a line end, and gives where it starts, or -1. The lexer may have cut its
  // indentation short, and has made each tab there four spaces.
  pass(line) {
    const words = line.replace(/^ +(?=.)/, "");
    let start = this.text.indexOf(words, this.at);
    if (start < 0) return -1;
    this.at = start + words.length;
    for (let width = line.length - words.length; width > 0 && /[ \t]/.test(this.text[start - 1]); )
      width -= this.text[--start] === "\t" ? 4 : 1;
    return start;
  }

  // The nodes that show `text`, in its drafters' colours.
  take(text) {
    return (text.match(/[^\n]+|\n/g) ?? []).flatMap((line) => {
      const start = this.pass(line);
      return start < 0 ? line : this.nodes(start, this.at);
    });
  }

  nodes(start, end) {
    while (this.runStart > start) this.runStart -= this.runs[--this.run][0].length;
    const nodes = [];
    for (; this.runStart < end; this.runStart += this.runs[this.run++][0].length) {
      const [text, drafter] = this.runs[this.run];
      const part = text.slice(Math.max(start - this.runStart, 0), end - this.runStart);
      if (part) nodes.push(drafter ? coloured(part, drafter) : part);
    }
    return nodes;
  }
}

// Each * or _ that is never closed would search the rest of its paragraph, which is quadratic.
function emStrong(text, masked, before) {
  const near = /^(?:[*_]+[^*_]*){1,40}/.exec(text)?.[0];
  if (!near) return;
  return marked.Tokenizer.prototype.emStrong.call(this, near, masked.slice(-text.length).slice(0, near.length), before);
}

// HTML and the definitions of links are left as text, since they would vanish.
marked.use({ mangle: false, tokenizer: { emStrong, html() {}, tag() {}, def() {} } });

function drawLink({ raw, href, tokens }, cursor) {
  const isBare = !raw.startsWith("[");
  const address = href.replaceAll("&#39;", "'").replaceAll("&amp;", "&");
  if (!/^(https?:\/\/|mailto:)/i.test(address)) return cursor.take(raw);
  const label = isBare ? cursor.take(raw.replace(/^<|>$/g, "")) : draw(tokens, cursor);
  if (!isBare) cursor.pass(raw.slice(raw.lastIndexOf("](")));
  return element("a", { href: address, title: address, target: "_blank", rel: "noreferrer" }, ...label);
}

function drawTable({ header, rows, align }, cursor) {
  const drawRow = (cells, tag) =>
    element("tr", {}, ...cells.map((cell, i) => element(tag, { align: align[i] ?? "" }, ...draw(cell.tokens, cursor))));
  return element("table", { dir: "auto" }, drawRow(header, "th"), ...rows.map((row) => drawRow(row, "td")));
}

function drawToken(token, cursor) {
  const around = (tag, properties) => element(tag, properties, ...draw(token.items ?? token.tokens, cursor));
  const block = { dir: "auto" };
  switch (token.type) {
    case "space": case "checkbox": return []; // its list item draws the box
    case "hr": return element("hr");
    case "br": return element("br");
    case "paragraph": return around("p", block);
    case "heading": return around("h3", block);
    case "blockquote": return around("blockquote", block);
    case "list": return token.ordered ? around("ol", { ...block, start: token.start }) : around("ul", block);
    case "list_item": {
      const item = around("li");
      if (token.task) item.prepend(element("input", { type: "checkbox", defaultChecked: token.checked, disabled: true }));
      return item;
    }
    case "table": return drawTable(token, cursor);
    case "code": return element("pre", block, ...cursor.take(token.text));
    case "codespan": return element("code", {}, ...cursor.take(token.raw.replace(/^(`+)( ?)(.+)\2\1$/s, "$3")));
    case "strong": case "em": return around(token.type);
    case "del": return token.raw.startsWith("~~") ? around("del") : cursor.take(token.raw); // not 5~10~20
    case "link": return drawLink(token, cursor);
    case "escape": return cursor.take(token.raw.slice(1));
    case "text": return token.tokens ? around("div") : cursor.take(token.raw);
    default: return cursor.take(token.raw);
  }
}

const draw = (tokens, cursor) => tokens.flatMap((token) => drawToken(token, cursor));

// The blocks from the cursor on. Each notes where the one before it ended.
function drawBlocks(cursor, isJson) {
  const { at, text } = cursor;
  const asWritten = (tag) => element(tag, { dir: "auto" }, ...cursor.nodes(at, text.length));
  if (isJson) return text ? [asWritten("pre")] : [];
  try {
    // Without a last line end, a fence that is still open would not be read as one.
    const tokens = marked.lexer(`${text.slice(at)}\n`, { ...marked.defaults });
    return tokens.filter(({ type }) => type !== "space").map((token) => {
      const start = cursor.at;
      const block = drawToken(token, cursor);
      block.dataset.start = cursor.at = start;
      for (const line of token.raw.split("\n")) cursor.pass(line.trim());
      return block;
    });
  } catch {
    const block = asWritten("p"); // it is nested too deeply for the stack
    block.dataset.start = at;
    return [block];
  }
}

// Keeps the nodes that have not changed, and so a selection in them, and their layout.
function update(parent, shown, wanted) {
  wanted.forEach((node, i) => {
    const old = shown[i];
    if (!old) parent.append(node);
    else if (old.isEqualNode(node)) return;
    else if (old.cloneNode().isEqualNode(node.cloneNode())) update(old, [...old.childNodes], [...node.childNodes]);
    else old.replaceWith(node);
  });
  for (const old of shown.slice(wanted.length)) old.remove();
}

// Text only grows, which can change just the last two blocks, as when "2" becomes a list's next item.
function drawText(parent, runs, isJson) {
  const shown = [...parent.children].slice(-2);
  update(parent, shown, drawBlocks(new Cursor(runs, Number(shown[0]?.dataset.start ?? 0)), isJson));
}

function describe({ model, timings, progress, finish, awaitsModel }, isLive) {
  if (awaitsModel && isLive) return "Loading the model…";
  const facts = model && (timings || !isLive) ? [model] : [];
  if (timings) facts.push(`${timings.predicted_n} token${timings.predicted_n === 1 ? "" : "s"}`);
  if (timings?.passes) {
    // The first token comes from reading the prompt.
    const perPass = (timings.predicted_n - 1) / timings.passes;
    facts.push(`${timings.predicted_per_second.toFixed(1)} a second`, `${perPass.toFixed(2)} a pass`);
  }
  if (isLive && progress) facts.push(`Reading the prompt: ${progress.processed} of ${progress.total}`);
  if (isLive) return facts.join(" · ") || "Waiting…";
  if (finish === "length") facts.push("cut at the length limit");
  if (!finish) facts.push("stopped");
  return facts.join(" · ");
}

function legend(timings) {
  const used = Object.entries(timings?.drafters ?? {}).filter(([, n]) => n.draft_n_accepted);
  const keys = used.map(([name, n]) => coloured(`${name} ${n.draft_n_accepted}`, name));
  return keys.length ? ["Guessed by", ...keys] : [];
}

// Brings a copy of the #answer template up to date.
export function drawAnswer(view, answer, isLive) {
  view.setAttribute("aria-busy", isLive);
  const reasoning = view.querySelector(".reasoning");
  const content = view.querySelector(".content");
  // Reasoning opens when it starts and folds when the answer does. In between, the reader decides.
  if (reasoning.hidden) reasoning.open = true;
  if (!content.firstChild && answer.content.length) reasoning.open = false;
  reasoning.hidden = answer.reasoning.length === 0;
  drawText(reasoning.lastElementChild, answer.reasoning, false);
  drawText(content, answer.content, answer.isJson);
  view.querySelector(".speed").textContent = describe(answer, isLive);
  view.querySelector(".legend").replaceChildren(...legend(answer.timings));
}
