// `node run.js keys access` runs those files of jobs/, in one browser.

await Promise.all(process.argv.slice(2).map((name) => import(`./jobs/${name}.js`)));
