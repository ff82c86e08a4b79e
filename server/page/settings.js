// The settings form, and the request that it makes of a conversation.
import { textOf } from "./answer.js";
import { contentOf } from "./images.js";
import { loadSettings, saveSettings } from "./saved.js";

const form = document.getElementById("settings");
const numbers = [...form.querySelectorAll("[type=number]")];
export const fields = form.elements;

export const apiKey = () => fields.key.value.trim();
export const wantsJson = () => fields.schema.value.trim() !== "";

// Greys the server's own values into the empty fields.
export function showDefaults(defaults) {
  for (const field of numbers) {
    const value = field.name in defaults ? Number(defaults[field.name].toPrecision(6)) : ""; // 32-bit floats
    field.placeholder = field.name === "max_tokens" && value < 0 ? "no limit" : value;
  }
}

function wrong(field, why) {
  const label = field.labels[0].firstChild.textContent.trim();
  return Object.assign(new Error(`${label}: ${why}`), { field });
}

function readObject(field) {
  let value;
  try {
    value = JSON.parse(field.value.trim() || "{}");
  } catch (error) {
    throw wrong(field, error.message);
  }
  if (value === null || typeof value !== "object" || Array.isArray(value))
    throw wrong(field, "this must be a JSON object.");
  return value;
}

async function toApi({ role, text, images, content, reasoning }) {
  if (role === "user") return { role, content: await contentOf(text, images) };
  return { role, content: textOf(content), reasoning_content: textOf(reasoning) || undefined };
}

// Returns the body as text, or throws an error whose `field` is the one to correct.
export async function requestFor(messages, model) {
  const invalid = form.querySelector("input:invalid");
  if (invalid) throw wrong(invalid, invalid.validationMessage);
  readObject(fields.schema);

  const system = fields.system.value.trim();
  const request = {
    model,
    ...Object.fromEntries(numbers.filter((f) => f.value).map((f) => [f.name, f.valueAsNumber])),
    ...readObject(fields.other),
    messages: [...(system ? [{ role: "system", content: system }] : []), ...(await Promise.all(messages.map(toApi)))],
    n: 1,
    stream: true,
    return_drafters: true,
    return_progress: true,
    timings_per_token: true,
  };
  const members = new Map(Object.entries(request).map(([k, v]) => [k, JSON.stringify(v)]));
  // These go as typed. JavaScript would round large numbers and reorder a schema's properties.
  if (fields.seed.value) members.set("seed", BigInt(fields.seed.value));
  if (wantsJson()) members.set("json_schema", fields.schema.value.trim());
  return `{${[...members].map(([name, text]) => `${JSON.stringify(name)}:${text}`).join()}}`;
}

function applyLook() {
  document.documentElement.dataset.theme = fields.theme.value;
  document.documentElement.dataset.guesses = fields.guesses.value;
}

for (const [name, value] of Object.entries(loadSettings())) {
  if (fields[name]) fields[name].value = value;
}
applyLook();
form.addEventListener("input", () => {
  saveSettings(Object.fromEntries(new FormData(form)));
  applyLook();
});
