// Sending forms as JSON, and showing what comes back. Text only ever enters a page as text.

export class Problem extends Error {
  constructor(document) {
    super(document.detail);
    this.document = document;
  }
}

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

export async function post(url, body = {}) {
  const token = document.querySelector("meta[name=csrf-token]").content;
  // A browser sends a request again by itself if a reused connection closes before the answer.
  const attempt = crypto.getRandomValues(new Uint32Array(4)).join("-");
  let response, answer;
  try {
    response = await fetch(url, {
      method: "POST",
      headers: { "Content-Type": "application/json", "X-CSRF-Token": token, "X-Attempt": attempt },
      body: JSON.stringify(body),
    });
    answer = await response.json();
  } catch {
    throw new Problem({
      code: "unreachable",
      detail: "The registry did not answer.",
      next: "Look at the log to see whether this took effect, then try again.",
    });
  }
  if (!response.ok) throw new Problem(answer);
  return answer;
}

// A name ending in [] gives a list, any other checkbox a boolean, and data-json any JSON value.
export function fieldsOf(form) {
  const fields = {};
  for (const input of form.elements) {
    if (!input.name || input.disabled || input.tagName === "BUTTON") continue;
    const value = "json" in input.dataset ? JSON.parse(input.value) : input.value;
    const chosen = input.checked || !["checkbox", "radio"].includes(input.type);
    if (input.name.endsWith("[]")) {
      const list = (fields[input.name.slice(0, -2)] ??= []);
      if (chosen) list.push(value);
    } else if (input.type === "checkbox") fields[input.name] = input.checked;
    else if (chosen) fields[input.name] = value;
  }
  return fields;
}

export function say(form, tone, ...children) {
  form.querySelector(".outcome")?.remove();
  const notice = element("div", `notice outcome ${tone}`, ...children);
  notice.setAttribute("role", tone === "info" ? "status" : "alert");
  form.append(notice);
  notice.scrollIntoView({ block: "nearest" });
  return notice;
}

// Runs `action(fields)` on submit. It may return {location, notice}, or null to stay on the page.
export function handle(form, action) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    if (form.dataset.confirm && !confirm(form.dataset.confirm)) return;
    form.ariaBusy = "true";
    try {
      const answer = await action(fieldsOf(form));
      if (answer) return leave(answer.location ?? form.dataset.next, answer.notice);
    } catch (error) {
      showProblem(form, error instanceof Problem ? error.document : { detail: String(error) });
    }
    form.ariaBusy = "false";
  });
}

function leave(target, notice) {
  if (notice) sessionStorage.setItem("notice", notice);
  history.scrollRestoration = "manual";
  if (target && target !== location.pathname + location.search) location.assign(target);
  else location.reload();
}

function showProblem(form, { code, detail, next, arrivals }) {
  const parts = [element("p", "", element("strong", "", detail), " ", next ?? "")];
  if (arrivals) {
    parts.push(element("ul", "", ...arrivals.map((sentence) => element("li", "", sentence))));
    parts.push(element("button", "", "Sign again"));
  }
  say(form, arrivals ? "warn" : "bad", ...parts).dataset.code = code ?? "error";
}
