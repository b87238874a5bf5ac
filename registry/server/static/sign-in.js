import { handle, post } from "./forms.js";
import { touch } from "./passkeys.js";

const form = document.getElementById("sign-in");
if (form) {
  handle(form, async () => {
    const { challenge, options } = await post("/sign-in/challenge");
    return post("/sign-in", { challenge, ...(await touch(options)) });
  });
}
