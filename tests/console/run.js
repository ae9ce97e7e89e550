// `node run.js keys access` runs those files of jobs/, in one browser.

for (const name of process.argv.slice(2)) await import(`./jobs/${name}.js`);
