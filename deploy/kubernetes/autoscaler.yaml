apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: prefold
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: prefold}
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
  behavior:
    scaleDown:  # slowly: a conversation that moves to another pod is counted and folded afresh
      stabilizationWindowSeconds: 600
      policies: [{type: Pods, value: 1, periodSeconds: 120}]
