// The form that starts a run, built from a workflow's inputs.

import { post } from "./api.js";
import { ask, field } from "./dialog.js";
import { h } from "./dom.js";
import { asText } from "./format.js";
import { runLink } from "./widgets.js";

/** @import { Schema, Workflow } from "./types.js" */

/** @param {string} name @param {Schema} schema @param {boolean} isRequired */
function inputFor(name, schema, isRequired) {
  const type = [schema.type].flat().find((it) => it !== "null");
  const choices = schema.enum ?? (type === "boolean" ? [true, false] : undefined);
  const control = choices
    ? h("select", { required: isRequired }, ...["", ...choices].map((choice) => h("option", {}, asText(choice))))
    : h("textarea", { required: isRequired, rows: 1 });
  control.value = schema.default === undefined || schema.default === null ? "" : asText(schema.default);
  const kind = choices || type === "string" ? "" : `${type ?? "any value"}, as JSON`;
  const hint = [schema.description, kind, !isRequired && "optional"].filter(Boolean).join(" · ");
  /** @returns {[string, unknown][]} */
  const read = () => {
    const text = control.value;
    if (text === "") return [];
    if (choices) return [[name, choices.find((choice) => asText(choice) === text)]];
    try {
      return [[name, type === "string" ? text : JSON.parse(text)]];
    } catch {
      // The server says what was expected.
      return [[name, text]];
    }
  };
  return { element: field(name, control, hint), read };
}

/** @param {Workflow[]} workflows @param {string} [first] */
export function launch(workflows, first) {
  const choice = h(
    "select",
    {},
    ...workflows.map(({ name }) => h("option", { value: name, selected: name === first }, name)),
  );
  const details = h("div", "stack");
  const session = h("input");
  /** @type {ReturnType<typeof inputFor>[]} */
  let inputs = [];
  const show = () => {
    const { description, inputs: schema } = workflows[choice.selectedIndex] ?? {};
    const fields = Object.entries(schema?.properties ?? {});
    inputs = fields.map(([name, it]) => inputFor(name, it, schema?.required?.includes(name) ?? false));
    details.replaceChildren(h("p", "faint", description), ...inputs.map(({ element }) => element));
  };
  choice.addEventListener("change", show);
  show();
  return ask({
    title: "New run",
    action: "Start",
    fields: [field("Workflow", choice), details, field("Session", session, "optional, to continue a conversation")],
    async submit() {
      const given = Object.fromEntries(inputs.flatMap(({ read }) => read()));
      const run = await post("runs", { workflow: choice.value, inputs: given, session: session.value || undefined });
      location.hash = runLink(run.run_id);
    },
  });
}
