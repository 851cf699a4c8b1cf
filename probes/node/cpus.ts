import type { Elf } from '../host/images/format.ts';

interface Cpu extends Pick<Elf, 'machine' | 'bits' | 'bigEndian'> {
  /** As images and the label kubernetes.io/arch name it. */
  name: string;
  /** What `uname -m` prints on it. */
  uname: RegExp;
  /** The 32-bit programs that it also runs. */
  alsoRuns?: string;
}

const cpus: Cpu[] = [
  { name: 'amd64', uname: /^x86_64$/, machine: 62, bits: 64, bigEndian: false, alsoRuns: '386' },
  { name: 'arm64', uname: /^(aarch64|armv8l)$/, machine: 183, bits: 64, bigEndian: false, alsoRuns: 'arm' },
  { name: 'arm', uname: /^armv[5-7]/, machine: 40, bits: 32, bigEndian: false },
  { name: '386', uname: /^i\d86$/, machine: 3, bits: 32, bigEndian: false },
  { name: 'ppc64le', uname: /^ppc64le$/, machine: 21, bits: 64, bigEndian: false },
  { name: 'ppc64', uname: /^ppc64$/, machine: 21, bits: 64, bigEndian: true },
  { name: 's390x', uname: /^s390x$/, machine: 22, bits: 64, bigEndian: true },
  { name: 'riscv64', uname: /^riscv64$/, machine: 243, bits: 64, bigEndian: false },
  { name: 'loong64', uname: /^loongarch64$/, machine: 258, bits: 64, bigEndian: false },
];

/** Images are also labelled with the kernel's names, such as x86_64, and runtimes accept that. */
export const cpuName = (name: string): string => cpus.find(({ uname }) => uname.test(name))?.name ?? name;

export const isKnownCpu = (name: string): boolean => cpus.some((cpu) => cpu.name === name);

export function cpuOf({ machine, bits, bigEndian }: Elf): string {
  const cpu = cpus.find((it) => it.machine === machine && it.bits === bits && it.bigEndian === bigEndian);
  return cpu?.name ?? `ELF machine ${machine}`;
}

export const runs = (cpu: string, program: string): boolean =>
  cpu === program || cpus.some(({ name, alsoRuns }) => name === cpu && alsoRuns === program);

/** The start of an ELF header for this CPU, in hex. */
export function magicFor(name: string): string | undefined {
  const cpu = cpus.find((it) => it.name === name);
  if (!cpu) return undefined;
  const header = Buffer.from([
    0x7f,
    0x45,
    0x4c,
    0x46,
    cpu.bits / 32,
    cpu.bigEndian ? 2 : 1,
    1,
    ...Array<number>(13).fill(0),
  ]);
  const write = cpu.bigEndian ? 'writeUInt16BE' : 'writeUInt16LE';
  header[write](2, 16);
  header[write](cpu.machine, 18);
  return header.toString('hex');
}
