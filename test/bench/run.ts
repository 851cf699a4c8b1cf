// The benchmarks named as arguments, or all: `npm run bench -- nftables`. They want root and an idle machine.
process.env.NODENET_TEST_BUILD = '1';
const { needsRoot } = await import('../lab/namespace.ts');
const benchmarks = {
  ...(await import('./services.ts')),
  ...(await import('./ordinary.ts')),
  ...(await import('./scaling.ts')),
  ...(await import('./large.ts')).large,
  ...(await import('./soak.ts')),
  ...(await import('./churn.ts')),
  ...(await import('./why.ts')),
};

const wanted = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(benchmarks);
const lacking = needsRoot('/usr/bin/time', 'wrk', 'prometheus-node-exporter');
if (lacking || wanted.some((name) => !(name in benchmarks))) {
  console.error(
    lacking
      ? `This needs root, and test/lab/install.sh --bench.`
      : `Choose from ${Object.keys(benchmarks).join(', ')}.`,
  );
  process.exit(2);
}

for (const name of wanted) {
  const endings = [];
  try {
    const figures = await benchmarks[name]({ teardown: (ending) => endings.unshift(ending) });
    console.log([name, ...Object.entries(figures).map(([what, figure]) => `  ${what.padEnd(40)}${figure}`)].join('\n'));
  } finally {
    for (const ending of endings) await ending();
  }
}
