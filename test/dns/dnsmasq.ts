import { eventually } from '../lab/namespace.ts';

export const NAME = 'kubernetes.default.svc.cluster.local';

/** The flags of a server that knows the `kubernetes` Service, and of one that knows no name. */
export const zones = { cluster: [`--host-record=${NAME},10.96.0.1`], outside: ['--address=/#/'] };

/** Starts the real dnsmasq in a namespace, and returns a function that stops it. */
export async function dnsmasq(space, address, port, flags) {
  const own = [
    '--no-daemon',
    '--conf-file=/dev/null',
    '--no-hosts',
    '--no-resolv',
    '--cache-size=0',
    '--bind-interfaces',
  ];
  space.start(['dnsmasq', ...own, `--listen-address=${address}`, `--port=${port}`, ...flags]);
  const holder = async () => /pid=(\d+)/.exec(await space.sh(`ss -Hulnp src ${address}:${port}`))?.[1];
  const pid = await eventually('dnsmasq to listen', holder);
  return async () => {
    await space.exec(['kill', pid]);
    await eventually('dnsmasq to stop', async () => !(await holder()));
  };
}
