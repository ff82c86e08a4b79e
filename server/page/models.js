// The server's models, and which of them answers. A server of one model gives it no status.
import { element } from "./answer.js";
import { getModels, getProperties, loadModel } from "./client.js";
import { loadLastModel, saveLastModel } from "./saved.js";
import { apiKey, showDefaults } from "./settings.js";

const POLL_EVERY_MS = 400;
const STATES = { unloaded: "Not loaded", loading: "Loading…", loaded: "" };
const [label, picker, state] = ["model", "picker", "model-state"].map((id) => document.getElementById(id));

let models = [];
let wanted = null; // it may be one that the server does not offer
let described = null; // the one whose defaults the settings show
let describedSees = false;

const statusOf = (model) => model?.status?.value ?? "loaded";
const named = (id) => models.find((model) => model.id === id);

function chosen() {
  const loaded = models.find((model) => statusOf(model) === "loaded");
  return named(wanted) ?? named(loadLastModel()) ?? loaded ?? models[0];
}

export const chosenModel = () => chosen()?.id;
export const canSee = () => chosen()?.architecture?.input_modalities.includes("image") ?? describedSees;
export const hasChoice = () => models.length > 1;

function show() {
  const model = chosen();
  label.textContent = model?.id ?? "";
  label.hidden = hasChoice();
  picker.hidden = !hasChoice();
  // An open list would close if its options were replaced.
  const ids = models.map(({ id }) => id).sort(Intl.Collator().compare);
  if (ids.join("\n") !== [...picker.options].map(({ value }) => value).join("\n"))
    picker.replaceChildren(...ids.map((id) => element("option", { value: id }, id)));
  picker.value = model?.id;
  document.getElementById("attach").hidden = !canSee();
  state.dataset.state = statusOf(model);
  state.textContent = model?.status?.failed ? "Failed to load" : (STATES[statusOf(model)] ?? "");
}

// Asking about a model that is not loaded would load it.
async function describe() {
  const model = chosen();
  if (described === model.id) return;
  described = null;
  showDefaults({});
  if (statusOf(model) !== "loaded") return;
  const properties = await getProperties(model.id, apiKey());
  if (model.id !== chosenModel()) return;
  showDefaults(properties.default_generation_settings.params);
  describedSees = properties.modalities.vision;
  described = model.id;
}

export async function refreshModels() {
  const writes = ({ architecture }) => architecture?.output_modalities.includes("text") ?? true;
  models = (await getModels(apiKey())).filter(writes);
  if (!models.length) {
    show();
    throw new Error("The server has no model to chat with. Download one with “forerun pull”.");
  }
  wanted ??= chosenModel(); // or it would change as others come and go
  await describe().finally(show);
}

// For a chat that was held with this model, or with none yet. It loads nothing.
export async function preferModel(id) {
  wanted = id ?? wanted;
  show();
  if (models.length) await describe();
}

// Loads the chosen model unless it is loaded, and tells `onWait` if that takes a while.
export async function awaitModel(signal, onWait) {
  if (!models.length || chosen().status) await refreshModels();
  const model = chosen();
  if (statusOf(model) === "loaded") return;
  onWait?.();
  model.status = { value: "loading" };
  show();
  try {
    await loadModel(model.id, apiKey());
  } finally {
    await refreshModels();
  }
  while (statusOf(named(model.id)) === "loading" && !signal?.aborted) {
    await new Promise((wake) => setTimeout(wake, POLL_EVERY_MS));
    await refreshModels();
  }
  const { failed, error = "the server's log has the cause" } = named(model.id)?.status ?? {};
  if (failed && model.id === chosenModel()) throw new Error(`${model.id} cannot be loaded: ${error}`);
}

export function takePick() {
  wanted = picker.value;
  saveLastModel(wanted);
  return awaitModel();
}
