import { handle } from "./forms.js";
import { offerPasskey } from "./offering.js";
import { reveal } from "./revealing.js";

const form = document.getElementById("answer");

handle(form, async ({ code, label }) =>
  reveal(form, "answered", { key: await offerPasskey(code, label) }),
);
