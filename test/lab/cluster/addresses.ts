// The cluster's address plan. Every cluster has the same one, in namespaces of its own.
export const controlPlaneIp = '10.77.0.1';
export const apiServerUrl = `https://${controlPlaneIp}:6443`;
export const podNetwork = '10.244.0.0/16';
export const serviceNetwork = '10.96.0.0/16';
export const apiServiceIp = '10.96.0.1';
export const dnsServiceIp = '10.96.0.10';
export const nodeNetwork = '10.77.0.0/24';
export const outsideIp = '198.51.100.10';
export const outsideRouterIp = '198.51.100.1';

export const nodePlans = [
  { name: 'node1', ip: '10.77.0.11', podCidr: '10.244.1.0/24', proxyMode: 'iptables', discardLayers: false },
  { name: 'node2', ip: '10.77.0.12', podCidr: '10.244.2.0/24', proxyMode: 'nftables', discardLayers: true },
];
