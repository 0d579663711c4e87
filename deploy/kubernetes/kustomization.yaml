# kubectl apply --kustomize deploy/kubernetes, once the secret exists. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [manifests.yaml]
images:
  - name: a2a-gateway
    newName: registry.example.com/a2a-gateway
    newTag: 0.1.0
configMapGenerator:
  - name: a2a-gateway
    files: [gateway.toml]
    # Under a fixed name a change reaches running pods, which reload it.
    options:
      disableNameSuffixHash: true
