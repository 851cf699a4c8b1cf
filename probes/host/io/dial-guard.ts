import { canonical, contains, isAddress } from '../../address.ts';
import { Absent } from '../../errors.ts';

// Cloud metadata services: most clouds, ECS, EKS Pod Identity, Tencent, Alibaba, Azure, Oracle, and AWS's and Google's IPv6.
const metadata = [
  '169.254.169.0/24',
  '169.254.170.0/24',
  '169.254.0.23',
  '100.100.100.200',
  '168.63.129.16',
  '192.0.0.192',
  'fd00:ec2::/64',
  'fd20:ce::254',
];

export const isMetadata = (address: string): boolean =>
  isAddress(address) && metadata.some((cidr) => contains(cidr, canonical(address)));

/** Called before every connection. GKE's Cloud DNS, for one, names the metadata server as the cluster's DNS. */
export function refuseMetadata(address: string): void {
  if (isMetadata(address)) {
    throw new Absent(`${address} is a cloud metadata address, which nodenet never dials`);
  }
}
