apiVersion: apps/v1
kind: Deployment
metadata:
  name: a2a-gateway
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: a2a-gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: a2a-gateway}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The pause before the stop, then server.shutdown_timeout, then a margin.
      terminationGracePeriodSeconds: 320
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: a2a-gateway}
      containers:
        - name: gateway
          image: a2a-gateway
          ports:
            - {name: a2a, containerPort: 8080}
            - {name: admin, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          # An outage of the store fails readiness alone: a restart would not mend it.
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          lifecycle:
            # Lets the service stop routing here before new tasks are refused.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/a2a-gateway, readOnly: true}
      volumes:
        - name: config
          projected:
            defaultMode: 288 # 0440
            sources:
              - configMap: {name: a2a-gateway}
              - secret:
                  name: a2a-gateway
                  items:
                    - {key: admin-token, path: secrets/admin-token}
                    - {key: api-key, path: secrets/api-key}
                    - {key: gateway-key.pem, path: secrets/gateway-key.pem}
                    - {key: metrics-token, path: secrets/metrics-token}
                    - {key: store-url, path: secrets/store-url}
---
# The admin port is in no service. Reach it with kubectl port-forward.
apiVersion: v1
kind: Service
metadata:
  name: a2a-gateway
spec:
  selector: {app.kubernetes.io/name: a2a-gateway}
  ports:
    - {name: a2a, port: 80, targetPort: a2a}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: a2a-gateway
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: a2a-gateway}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: a2a-gateway
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: a2a-gateway}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: a2a}]
    - ports: [{port: admin}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
