import { handle, post } from "./forms.js";
import { reveal } from "./revealing.js";

const form = document.getElementById("new-token");

if (form) handle(form, async (fields) => reveal(form, "secret", await post("/tokens", fields)));
