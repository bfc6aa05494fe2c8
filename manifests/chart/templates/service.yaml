apiVersion: v1
kind: Service
metadata:
  {{- include "operator.metadata" . | nindent 2 }}
spec:
  # It exists for scraping each replica, above all one that is not ready.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "operator.selectorLabels" . | nindent 4 }}
  ports:
    - name: http
      port: {{ int .Values.port }}
      targetPort: http
