# The Secret named prefold is not here: ../README.md says how to make it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

labels:
  - pairs: {app.kubernetes.io/name: prefold}
    includeSelectors: true

resources: [deployment.yaml, service.yaml, disruption-budget.yaml, autoscaler.yaml]

images:
  - {name: prefold, newName: registry.example.com/prefold, newTag: 0.1.0}

configMapGenerator:
  - name: prefold-policy
    files: [policy.yaml]
    options: {disableNameSuffixHash: true}  # running pods reload a changed policy, so none need be replaced
