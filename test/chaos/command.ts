// What the long runs share. They are commands and not tests, so they build nodenet and tidy up by themselves.
import { execa } from 'execa';

process.env.NODENET_TEST_BUILD = '1';
const { needsCluster } = await import('../lab/cluster.ts');
const { projectRoot } = await import('../lab/namespace.ts');

const lacking = needsCluster();
if (lacking) {
  console.error(`The cluster ${lacking}.`);
  process.exit(2);
}
process.chdir(projectRoot);
await execa('npm', ['run', '-s', 'build'], { stdio: 'inherit' });

export function numberFrom(name, usual) {
  const value = Number(process.env[name] || usual);
  if (value > 0) return value;
  console.error(`${name} must be a number above 0, and is ${process.env[name]}.`);
  process.exit(2);
}

/** Lends `use` something that stands in for a test, and ends whatever was started for it. */
export async function withOwner(use) {
  const undo = [];
  try {
    return await use({ teardown: (step) => undo.unshift(step) });
  } finally {
    for (const step of undo) await step();
  }
}
