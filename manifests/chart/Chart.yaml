apiVersion: v2
name: summaryrule-operator
description: Writes every SummaryRule window to Azure Data Explorer once
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"
