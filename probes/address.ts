import ipaddr from 'ipaddr.js';
import { recalled } from './memoized.ts';

export const families = ['ipv4', 'ipv6'] as const;
export type Family = (typeof families)[number];

/** An inclusive range of addresses, as numbers. */
export interface Span {
  family: Family;
  first: bigint;
  last: bigint;
}

/** A node can have 100,000 routes, and ipaddr.js takes ten times as long to read an address of this usual form. */
const PLAIN_IPV4 = /^(?:(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)(?:\.(?!$)|$)){4}$/;

export function isAddress(text: string): boolean {
  return PLAIN_IPV4.test(text) || ipaddr.IPv6.isValid(text);
}

export function isCidr(text: string): boolean {
  return ipaddr.IPv4.isValidCIDRFourPartDecimal(text) || ipaddr.IPv6.isValidCIDR(text);
}

export function familyOf(addressOrCidr: string): Family {
  return addressOrCidr.includes(':') ? 'ipv6' : 'ipv4';
}

export function bitsOf(family: Family): number {
  return family === 'ipv4' ? 32 : 128;
}

export function toNumber(address: string): bigint {
  if (PLAIN_IPV4.test(address)) return BigInt(address.split('.').reduce((sum, part) => sum * 256 + Number(part), 0));
  return BigInt(`0x${Buffer.from(ipaddr.parse(address).toByteArray()).toString('hex')}`);
}

export function fromNumber(value: bigint, family: Family): string {
  const hex = value.toString(16).padStart(bitsOf(family) / 4, '0');
  return ipaddr.fromByteArray([...Buffer.from(hex, 'hex')]).toString();
}

const respelled = recalled(2000, (address: string) => ipaddr.process(address).toString());

/** The one spelling of an address that compares as a string. An IPv4-mapped address becomes IPv4. */
export function canonical(address: string): string {
  return PLAIN_IPV4.test(address) ? address : respelled(address);
}

export function addressOf(cidr: string): string {
  return cidr.replace(/\/.*/, '');
}

/** A bare address counts as a prefix of full length. */
export function prefixOf(cidr: string): number {
  const slash = cidr.indexOf('/');
  return slash < 0 ? bitsOf(familyOf(cidr)) : Number(cidr.slice(slash + 1));
}

/** Whether it is an address, or a prefix that holds only one. */
export function isSingle(cidr: string): boolean {
  return prefixOf(cidr) === bitsOf(familyOf(cidr));
}

export const spanOf = recalled(1000, (cidr: string): Readonly<Span> => {
  const family = familyOf(cidr);
  const hosts = (1n << BigInt(bitsOf(family) - prefixOf(cidr))) - 1n;
  const first = toNumber(addressOf(cidr)) & ~hosts;
  return { family, first, last: first | hosts };
});

/** 10.244.1.1/24 gives 10.244.1.0/24. */
export function networkOf(cidr: string): string {
  const { first, family } = spanOf(cidr);
  return `${fromNumber(first, family)}/${prefixOf(cidr)}`;
}

/** The address `offset` places after the start of the network. */
export function addressAt(cidr: string, offset: number): string {
  const { first, family } = spanOf(cidr);
  return fromNumber(first + BigInt(offset), family);
}

/** An address that stands for the range: its first host, or its only address. */
export function exampleIn(cidr: string): string {
  return addressAt(cidr, isSingle(cidr) ? 0 : 1);
}

/** `inner` is an address or a CIDR. */
export function contains(cidr: string, inner: string): boolean {
  const [a, b] = [spanOf(cidr), spanOf(inner)];
  return a.family === b.family && a.first <= b.first && b.last <= a.last;
}

export function overlaps(a: string, b: string): boolean {
  return contains(a, b) || contains(b, a);
}

export function isLoopback(address: string): boolean {
  return ipaddr.process(address).range() === 'loopback';
}

export function isUnspecified(address: string): boolean {
  return toNumber(address) === 0n;
}

export function withPort(address: string, port: number): string {
  return familyOf(address) === 'ipv6' ? `[${address}]:${port}` : `${address}:${port}`;
}
