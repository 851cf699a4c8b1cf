apiVersion: v2
name: nodenet
description: A node agent that names the cause when a Kubernetes node's networking is broken
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [networking, diagnosis, iptables, nftables, cni]
