# A base: an overlay sets the image and the endpoints (see ../overlay).
# The CRD is applied apart, so that `kubectl delete -k` cannot delete every rule with it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - operator.yaml
