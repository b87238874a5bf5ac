import { handle, post } from "./forms.js";
import { getAssertion } from "./passkeys.js";

const form = document.getElementById("sign-in");
if (form) {
  handle(form, async () => {
    const { challenge, options } = await post("/sign-in/challenge");
    return post("/sign-in", { challenge, ...(await getAssertion(options)) });
  });
}
