// An answer: built from a stream's events, and drawn. The model's words only ever become text
// nodes. Code, headings and bold are set off; links, images and HTML stay as they were written.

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

const FENCE = /^ *(`{3,})([^`]*)$/;
const HEADING = /^#{1,6} +(?=\S)/;
const INLINE = /(`)([^`\n]+)`|(?<![\w*])(\*\*)([^\s*`][^*`\n]*)\*\*(?![\w*])/g;

// Each block is a tag and the range of the text that it shows.
function findBlocks(text) {
  const blocks = [];
  let open = null;
  let start = 0;
  for (const line of text.split("\n")) {
    const end = start + line.length;
    const [, fence, language] = FENCE.exec(line) ?? [];
    const heading = HEADING.exec(line);
    if (open?.fence) {
      if (fence?.length >= open.fence.length && !language.trim()) open = null;
      else open.end = end;
    } else if (fence) {
      blocks.push((open = { tag: "pre", start: end + 1, end: end + 1, fence }));
    } else if (heading || !line.trim()) {
      if (heading) blocks.push({ tag: "h3", start: start + heading[0].length, end });
      open = null;
    } else if (open) {
      open.end = end;
    } else {
      blocks.push((open = { tag: "p", start, end }));
    }
    start = end + 1;
  }
  return blocks;
}

function coloured(text, drafter) {
  const span = element("span", { title: `Guessed by ${drafter}` }, text);
  span.dataset.drafter = drafter;
  return span;
}

// Appends a range of the runs' text to `parent`.
function fill(parent, runs, start, end) {
  let at = 0;
  for (const [text, drafter] of runs) {
    if (at >= end) break;
    const part = text.slice(Math.max(start - at, 0), end - at);
    if (part) parent.append(drafter ? coloured(part, drafter) : part);
    at += text.length;
  }
  return parent;
}

function drawBlock({ tag, start, end }, runs, text) {
  const block = element(tag, { dir: "auto" });
  let drawn = start;
  for (const match of tag === "pre" ? [] : text.slice(start, end).matchAll(INLINE)) {
    const [whole, tick, , stars] = match;
    const mark = (tick ?? stars).length;
    fill(block, runs, drawn, start + match.index);
    drawn = start + match.index + whole.length;
    const inner = element(tick ? "code" : "strong");
    block.append(fill(inner, runs, start + match.index + mark, drawn - mark));
  }
  return fill(block, runs, drawn, end);
}

// Text only grows, so a block with the same tag and range is kept, and a selection in it too.
function drawText(parent, runs, isJson) {
  const text = textOf(runs);
  const blocks = isJson && text ? [{ tag: "pre", start: 0, end: text.length }] : findBlocks(text);
  blocks.forEach((block, i) => {
    const shown = parent.children[i];
    const range = `${block.tag} ${block.start} ${block.end}`;
    if (shown?.dataset.range === range) return;
    const fresh = drawBlock(block, runs, text);
    fresh.dataset.range = range;
    if (shown) shown.replaceWith(fresh);
    else parent.append(fresh);
  });
  while (parent.children.length > blocks.length) parent.lastChild.remove();
}

function describe({ timings, progress, finish }, isLive) {
  const facts = [];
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
