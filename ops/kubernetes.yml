# Set the image, create the secret, and apply this file:
#   kubectl create secret generic escrow-release --from-literal=jwt-secret=… \
#     --from-literal=mongodb-uri=… --from-literal=redis-url=…
apiVersion: apps/v1
kind: Deployment
metadata:
  name: escrow-release
spec:
  replicas: 2
  # Above the startup probe's half hour, or a first start would fail the rollout while it builds indexes.
  progressDeadlineSeconds: 2100
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app: escrow-release
  template:
    metadata:
      labels:
        app: escrow-release
    spec:
      # Above SHUTDOWN_DELAY_MS, REQUEST_TIMEOUT_MS and 3 s together, which is 16 s by default.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      # Otherwise a service called redis would set variables such as REDIS_PORT.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app: escrow-release
      containers:
        - name: escrow-release
          image: escrow-release:0.5.0
          ports:
            - name: http
              containerPort: 3000
          env:
            - name: JWT_SECRET_FILE
              value: /secrets/jwt-secret
            - name: MONGODB_URI_FILE
              value: /secrets/mongodb-uri
            - name: REDIS_URL_FILE
              value: /secrets/redis-url
          # The port opens once the indexes are built. This allows a first start half an hour.
          startupProbe:
            httpGet:
              path: /health/live
              port: http
            periodSeconds: 2
            failureThreshold: 900
          readinessProbe:
            httpGet:
              path: /health/ready
              port: http
            periodSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet:
              path: /health/live
              port: http
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 250m
              memory: 128Mi
            limits:
              memory: 512Mi
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: secrets
              mountPath: /secrets
              readOnly: true
      volumes:
        - name: secrets
          secret:
            secretName: escrow-release
            defaultMode: 0440
---
apiVersion: v1
kind: Service
metadata:
  name: escrow-release
spec:
  selector:
    app: escrow-release
  ports:
    - name: http
      port: 80
      targetPort: http
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: escrow-release
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app: escrow-release
