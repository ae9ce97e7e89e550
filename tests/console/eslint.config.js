import js from "@eslint/js";

// The type checker knows the browser's names and Node's.
export default [js.configs.recommended, { rules: { "no-undef": "off", "no-control-regex": "off", eqeqeq: "error" } }];
