apiVersion: v2
name: ringside
description: Profiles every process of every node, with whole stacks, labelled by pod and container
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
