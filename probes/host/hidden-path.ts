// As it loads, systeminformation runs `ip link` and blocks the whole process until that ends, which is never on a node
// whose routing lock is stuck. It goes on without an `ip` that it cannot find. So this module is imported just before it.
// Modules are evaluated without a pause, and no other code sees the changed PATH.
const { PATH = '/usr/bin:/bin' } = process.env;
process.env.PATH = '/nonexistent';

export function restorePath(): void {
  process.env.PATH = PATH;
}
