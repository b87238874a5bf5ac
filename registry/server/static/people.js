import { handle, post } from "./forms.js";
import { offerPasskey } from "./offering.js";
import { reveal } from "./revealing.js";

for (const form of document.querySelectorAll("form[data-link]")) {
  handle(form, async (fields) => reveal(form, form.dataset.link, await post("/invitations", fields)));
}

const here = document.getElementById("add-passkey");
let invitation;

if (here) {
  handle(here, async ({ person, label }) => {
    invitation ??= await post("/invitations", { person, expires: "1h" });
    const key = await offerPasskey(invitation.code, label);
    return { location: `/people/enrol?key=${key}` };
  });
}
