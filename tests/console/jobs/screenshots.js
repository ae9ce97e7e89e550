// Saves the views in CONSOLE_VIEWS, in both themes and in a narrow window, to the directory CONSOLE_SCREENSHOTS.

import { test } from "node:test";
import { open } from "../browser.js";

const views = (process.env.CONSOLE_VIEWS ?? "cluster keys space activity leases access").split(" ");
const looks = {
  light: { colorScheme: "light" },
  dark: { colorScheme: "dark" },
  narrow: { viewport: { width: 400, height: 800 } },
};

test("screenshots", async () => {
  for (const [look, options] of Object.entries(looks)) {
    for (const [index, view] of views.entries()) {
      const page = await open(view, options);
      await page.waitForFunction(
        () =>
          document.querySelector(".card") &&
          !document.body.innerText.includes("Loading…") &&
          !document.querySelector(".loading"),
      );
      await page.screenshot({
        path: `${process.env.CONSOLE_SCREENSHOTS}/${index}-${view.split("?")[0]}-${look}.png`,
        fullPage: true,
      });
      await page.close();
    }
  }
});
