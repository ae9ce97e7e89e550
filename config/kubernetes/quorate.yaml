# Three members with mutual TLS. Put your own image in, and make the secret first:
#   config/certificates certs quorate quorate-0.quorate quorate-1.quorate quorate-2.quorate
#   kubectl create secret generic quorate-tls --from-file=certs/ca.crt --from-file=certs/member.crt --from-file=certs/member.key
apiVersion: v1
kind: Service
metadata:
  name: quorate
spec:
  clusterIP: None
  # No member is ready before it has reached the others by name.
  publishNotReadyAddresses: true
  selector: {app: quorate}
  ports:
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
    - {name: metrics, port: 2381}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: quorate
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: quorate}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: quorate
spec:
  serviceName: quorate
  # Changing this alone adds no member: see docs/clustering.md.
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: quorate}
  template:
    metadata:
      labels: {app: quorate}
    spec:
      automountServiceAccountToken: false
      # A service named etcd would add variables that look like settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: quorate}
      containers:
        - name: quorate
          image: quorate:0.1.0
          command: [/usr/local/bin/quorate]
          args:
            - --name=$(POD_NAME)
            - --data-dir=/var/lib/quorate/data
            - --listen-client-urls=https://0.0.0.0:2379
            - --listen-peer-urls=https://0.0.0.0:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            - --advertise-client-urls=https://$(POD_NAME).quorate:2379
            - --initial-advertise-peer-urls=https://$(POD_NAME).quorate:2380
            - --initial-cluster=quorate-0=https://quorate-0.quorate:2380,quorate-1=https://quorate-1.quorate:2380,quorate-2=https://quorate-2.quorate:2380
            - --initial-cluster-token=quorate-$(POD_NAMESPACE)
            - --auto-compaction-retention=1h
            - --cert-file=/etc/quorate/tls/member.crt
            - --key-file=/etc/quorate/tls/member.key
            - --trusted-ca-file=/etc/quorate/tls/ca.crt
            - --client-cert-auth
            - --peer-cert-file=/etc/quorate/tls/member.crt
            - --peer-key-file=/etc/quorate/tls/member.key
            - --peer-trusted-ca-file=/etc/quorate/tls/ca.crt
            - --peer-client-cert-auth
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
            - {name: metrics, containerPort: 2381}
          # A new member answers no probe until it has fetched the data.
          startupProbe:
            httpGet: {path: /livez, port: 2381}
            periodSeconds: 2
            failureThreshold: 900
          livenessProbe:
            httpGet: {path: /livez, port: 2381}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: 2381}
            periodSeconds: 2
            timeoutSeconds: 10
          resources:
            requests: {cpu: 500m, memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/quorate}
            - {name: tls, mountPath: /etc/quorate/tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: quorate-tls, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 8Gi}
