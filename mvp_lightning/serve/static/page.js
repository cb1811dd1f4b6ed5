// Whatever comes from a user or a pack goes in as a text node, never as markup.
"use strict";

const TIMEOUT_SECONDS = 30;
const MAX_HEADLINE_LENGTH = 80;
const SHOWN_SCORES = 5;
const SHOWN_LABELS = 8;
const UNREACHABLE = "The server cannot be reached. Check that it is running, and try again.";
const REFUSALS = {
  413: "That is more text than this server takes. Shorten it.",
  429: "The server is busy. Try again in a moment.",
  502: UNREACHABLE, // A proxy answers so for a server that is down.
  503: UNREACHABLE,
  504: "Timed out: the server did not answer its proxy in time. Try again.",
};

const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share, digits) => `${(100 * share).toFixed(digits)}%`;

// `element("p.note", {dir: "auto"}, ...children)`. A child that is `false` is left out.
function element(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = Object.assign(document.createElement(tag), properties);
  made.classList.add(...classes);
  for (const child of children.flat()) if (child !== false) made.append(child);
  return made;
}

function styled(made, name, value) {
  made.style.setProperty(`--${name}`, value);
  return made;
}

// Hues a golden angle apart differ however many there are.
const coloured = (made, index) => styled(made, "hue", 255 + 137.5 * index);

// ---- The server

class TokenError extends Error {}
class PacksChangedError extends Error {}

// A header holds bytes, and `fetch` would send "ä" as Latin-1 where the server, like curl, has UTF-8.
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

// Aborting closes the connection, and the server then drops the request's rows.
async function call(route, body, controller = new AbortController()) {
  const token = byId("token").value.trim();
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${asBytes(token)}` }) };
  const timer = setTimeout(() => controller.abort(), 1000 * TIMEOUT_SECONDS);
  let response, content;
  try {
    const method = body ? "POST" : "GET";
    response = await fetch(route, { method, headers, body: JSON.stringify(body), signal: controller.signal });
    content = await response.text();
  } catch {
    throw new Error(
      controller.signal.aborted
        ? `Timed out: the server did not answer within ${TIMEOUT_SECONDS} seconds. Try again.`
        : UNREACHABLE,
    );
  } finally {
    clearTimeout(timer);
  }
  if (response.status === 401) throw new TokenError(token ? "That token is wrong." : "This server needs its token.");
  if (response.status === 409) throw new PacksChangedError("The server's packs have changed. Try again.");
  if (response.status in REFUSALS) throw new Error(REFUSALS[response.status]);
  const failed = `The server failed, with status ${response.status}. Its log may say why.`;
  try {
    content = JSON.parse(content);
  } catch {
    throw new Error(failed);
  }
  if (!response.ok) throw new Error(content.detail ?? failed);
  return content;
}

// ---- A pack's card

function labelList({ labels }) {
  const shown = labels.length > SHOWN_LABELS ? labels.slice(0, SHOWN_LABELS - 1) : labels;
  const items = shown.map((label) => element("li", { dir: "auto" }, label));
  const more = shown !== labels && element("li.more", {}, `and ${number(labels.length - shown.length)} more`);
  return labels.length > 0 && element("ul.labels", { ariaLabel: "Labels" }, items, more);
}

function headline(answer) {
  if (!answer.trim()) return element("p.notice", {}, "The pack wrote nothing for this text.");
  return element(answer.length > MAX_HEADLINE_LENGTH ? "p.answer.long" : "p.answer", { dir: "auto" }, answer);
}

function scoreList(scores) {
  const bar = ([caption, share]) => {
    const figure = element("span.figure", {}, percent(share, 1));
    return styled(element("li", {}, element("span.caption", { dir: "auto" }, caption), figure), "share", share);
  };
  const list = (some) => element("ol.scores", {}, some.map(bar));
  if (scores.length <= SHOWN_SCORES + 1) return scores.length > 0 && list(scores);
  const summary = element("summary", {}, `${number(scores.length - SHOWN_SCORES)} more`);
  return element("div", {}, list(scores.slice(0, SHOWN_SCORES)), element("details", {}, summary, list(scores.slice(SHOWN_SCORES))));
}

function passage(pieces, labels) {
  const marked = ([text, caption]) => {
    if (caption === null) return text;
    const mark = element("mark", {}, text, caption !== "" && element("small", {}, caption));
    return coloured(mark, Math.max(labels.indexOf(caption), 0));
  };
  return pieces.length > 0 && element("p.passage", { dir: "auto", tabIndex: 0 }, pieces.map(marked));
}

function evidence(pieces, isNumber) {
  const [plus, minus] = isNumber ? ["raised the value", "lowered it"] : ["for the top label", "against it"];
  const marked = ([text, weight]) => {
    if (weight === null) return text;
    const mark = element(weight > 0 ? "mark.for" : "mark.against", { title: weight > 0 ? plus : minus }, text);
    return styled(mark, "share", Math.abs(weight));
  };
  const key = element("p.legend", {}, "Words that ", !isNumber && "counted ", element("span.for", {}, plus), ", and ", element("span.against", {}, minus));
  return pieces.length > 0 && [element("p.passage", { dir: "auto", tabIndex: 0 }, pieces.map(marked)), key];
}

function cutNotice({ field, read, of, ending }) {
  const amount = `${field}: too long. Only the first ${number(read)} of ${number(of)} characters were read, up to “…`;
  return element("p.notice", {}, amount, element("bdi", {}, ending), "”.");
}

const fact = (name, meter, words) => [element("dt", {}, name), element("dd", {}, meter, element("span", {}, words))];

function layerFact(used, depth) {
  const cells = Array.from({ length: depth }, (_, at) => element(at < used ? "i.used" : "i", {}));
  const words = used < depth ? `${used} of ${depth}: sure enough to stop early` : `all ${depth}`;
  return fact("Layers", element("span.meter", {}, cells), words);
}

function gateFact(weights, lengths) {
  if (weights.length === 0) return fact("Gate", false, "not needed");
  if (weights.length === 1) return [];
  const lengthsDiffer = lengths.length === weights.length && new Set(lengths).size === lengths.length;
  const name = (at) => (lengthsDiffer ? `${lengths[at]}-token prompt` : `prompt ${at + 1}`);
  const parts = weights.map((weight, at) => coloured(styled(element("i", {}), "share", weight), at));
  const keys = weights.map((weight, at) => coloured(element("span.key", {}, `${name(at)} ${percent(weight, 0)}`), at));
  return fact("Gate", element("span.meter.gate", {}, parts), keys);
}

function card(pack) {
  const body = element("div.body", {});
  const kind = element("p.kind", {}, pack.kind, pack.staged && ", staged");
  const node = element("article.panel", {}, element("header", {}, element("h2", { dir: "auto" }, pack.name), kind), body);
  const fill = (...parts) => body.replaceChildren(...parts.flat().filter(Boolean));
  const clear = () => fill(labelList(pack) || element("p.waiting", {}, "The answer will appear here."));

  function show(view) {
    fill(
      headline(view.answer),
      view.cuts.map(cutNotice),
      view.unreadable && element("p.notice", {}, "The backbone cannot read much of this text, so do not rely on this answer."),
      view.unfamiliar && element("p.notice", {}, "This text is unlike those that the pack was trained on."),
      passage(view.passage, pack.labels),
      evidence(view.evidence, view.scores.length === 0),
      scoreList(view.scores),
      element("dl", {}, layerFact(view.layers, pack.depth), gateFact(view.gate, pack.prompts)),
    );
    const mark = body.querySelector("mark");
    if (mark) mark.parentNode.scrollTop = mark.offsetTop - mark.parentNode.clientHeight / 2;
  }

  clear();
  return { pack, node, clear, show };
}

// ---- A form, and the packs that take its fields

function lacking({ caption, lines }, value) {
  const filled = value.split("\n").filter((line) => line.trim()).length;
  if (lines) return filled < 2 && `Enter at least two ${caption.toLowerCase()}, one on each line.`;
  return filled === 0 && `Enter the ${caption.toLowerCase()}.`;
}

function section({ fields, packs }, at, { version }) {
  const boxes = fields.map(({ lines }, place) => {
    const rows = fields.length === 1 || lines ? 6 : 2 + 2 * place;
    return element("textarea", { id: `field-${at}-${place}`, rows, dir: "auto", placeholder: lines ? "One on each line" : "" });
  });
  const labelled = fields.flatMap(({ caption }, place) => [element("label", { htmlFor: boxes[place].id }, caption), boxes[place]]);
  const [status, problem] = [element("span.status", { role: "status" }), element("p.problem", { role: "alert" })];
  const form = element("form", {}, labelled, element("div.actions", {}, element("button", {}, "Predict"), status), problem);
  const cards = packs.map(card);
  const results = element("div.cards", { ariaLive: "polite" }, cards.map(({ node }) => node));
  let pending, answered;

  const typed = () => boxes.map((box) => box.value);

  // An answer to other words than those in the boxes is dimmed.
  function report() {
    const isOutdated = Boolean(answered) && typed().some((value, place) => value !== answered.values[place]);
    results.classList.toggle("outdated", isOutdated);
    const outcome = isOutdated ? "Edited since this answer" : answered && `Answered in ${number(answered.ms)} ms`;
    status.textContent = pending ? "Working…" : (outcome ?? "");
  }

  async function predict() {
    pending?.abort();
    const [own, values, start] = [(pending = new AbortController()), typed(), performance.now()];
    results.style.minHeight = `${results.offsetHeight}px`; // So that the page does not jump while it waits.
    cards.forEach(({ clear }) => clear());
    [answered, problem.textContent] = [undefined, ""];
    report();
    try {
      const gap = fields.findIndex((field, place) => lacking(field, values[place]));
      if (gap >= 0) {
        boxes[gap].focus();
        throw new Error(lacking(fields[gap], values[gap]));
      }
      const views = await call("page/answers", { version, packs: packs.map(({ name }) => name), fields: values }, own);
      if (pending !== own) return;
      connected();
      views.forEach((view, place) => cards[place].show(view));
      answered = { values, ms: Math.round(performance.now() - start) };
    } catch (error) {
      if (pending !== own) return;
      problem.textContent = error.message;
      if (error instanceof TokenError) obstruct(error);
      if (error instanceof PacksChangedError) connect(self);
    }
    [pending, results.style.minHeight] = [undefined, ""];
    report();
  }

  // The card may be a screen or more below its form, and then the form wins.
  function reveal(card) {
    for (const other of document.querySelectorAll("article")) other.classList.toggle("chosen", other === card.node);
    card.node.scrollIntoView();
    form.scrollIntoView({ block: "nearest" });
    boxes[0].focus({ preventScroll: true });
  }

  form.addEventListener("input", () => {
    problem.textContent = "";
    report();
  });
  form.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    predict();
  });
  const title = fields.map(({ caption }) => caption).join(" and ");
  const node = element("section", { ariaLabel: title }, form, results);
  const self = { node, title, boxes, cards, status, typed, predict, reveal };
  return self;
}

// ---- The page

function obstruct(error) {
  byId("connection").hidden = false;
  byId("obstacle").textContent = error.message;
  byId("obstacle").className = error instanceof TokenError && !byId("token").value ? "" : "problem";
  if (error instanceof TokenError) {
    byId("token-field").hidden = false;
    byId("token").focus();
    byId("token").select();
  }
}

// The server has accepted a request, so any message about the token or the connection is out of date.
function connected() {
  byId("connection").hidden = true;
  for (const problem of document.querySelectorAll(".problem")) problem.textContent = "";
}

function link(section, card) {
  const { name, kind } = card.pack;
  const made = element("a", { href: `#${section.boxes[0].id}` }, element("bdi", {}, name), element("span", {}, kind));
  made.addEventListener("click", (event) => {
    event.preventDefault();
    section.reveal(card);
  });
  return made;
}

// Moves what was typed in the old forms to the new ones, and returns each old form's successor. That is the form with
// the same fields, or else a free one: of the same pack if there is one. Surplus texts go in its last box.
function moveTexts(old, sections) {
  const isSame = (a, b) => a.title === b.title;
  const sharePack = (a, b) => a.cards.some(({ pack }) => b.cards.some((card) => card.pack.name === pack.name));
  const [successors, free] = [new Map(), new Set(sections)];
  for (const matches of [isSame, sharePack, () => true]) {
    for (const from of old.filter((from) => !successors.has(from) && from.typed().some(Boolean))) {
      const to = [...free].find((to) => matches(from, to));
      if (!to) continue;
      successors.set(from, to);
      free.delete(to);
      const texts = from.typed();
      to.boxes.forEach((box) => (box.value = box === to.boxes.at(-1) ? texts.join("\n") : (texts.shift() ?? "")));
    }
  }
  return successors;
}

let shown; // The version of the packs on the page, and their sections.

// `sender` is the section whose request found that the packs have changed, if one did.
function build(server, sender) {
  const old = shown?.sections ?? [];
  const sections = server.forms.map((form, at) => section(form, at, server));
  const links = sections.flatMap((section) => section.cards.map((card) => link(section, card)));
  const summary = `${counted(links.length, "pack")} on ${counted(server.backbones.length, "backbone")}: `;
  byId("loaded").replaceChildren(summary, element("b", {}, server.backbones.join(", ")));
  byId("index").replaceChildren(...(sections.length > 1 ? links : []));
  byId("forms").replaceChildren(...sections.map(({ node }) => node));
  byId("guide").hidden = false;
  shown = { version: server.version, sections };

  const senderFirst = old.toSorted((a, b) => (b === sender) - (a === sender));
  const successor = moveTexts(senderFirst, sections).get(sender);
  (successor ?? sections[0])?.boxes[0].focus({ preventScroll: !successor });
  if (successor && successor.title === sender.title) successor.predict();
  else if (successor) successor.status.textContent = "The server's packs have changed. Check the fields.";
}

async function connect(sender) {
  byId("obstacle").textContent = "";
  if (!shown) byId("loaded").textContent = "Connecting…";
  try {
    const server = await call("page/packs");
    connected();
    if (server.version !== shown?.version) build(server, sender);
    else if (!sender) document.querySelector("textarea")?.focus({ preventScroll: true });
  } catch (error) {
    if (!shown) byId("loaded").textContent = "";
    obstruct(error);
  }
}

byId("connection").addEventListener("submit", (event) => {
  event.preventDefault();
  connect();
});
connect();
