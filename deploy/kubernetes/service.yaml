apiVersion: v1
kind: Service
metadata:
  name: prefold
spec:
  ports:
    - {name: http, port: 8787, targetPort: http, appProtocol: http}
