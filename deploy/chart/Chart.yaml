apiVersion: v2
name: fairway
description: Shares a Kubernetes GPU fleet between teams, with quotas, gang scheduling and checkpoint-aware preemption.
type: application
version: 0.1.0
appVersion: 0.1.0
