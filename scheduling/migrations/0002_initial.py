import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import tenants.models.clock


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("scheduling", "0001_initial"),
        ("tenants", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="ClusterStatus",
            fields=[
                (
                    "cluster",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="status",
                        serialize=False,
                        to="tenants.cluster",
                    ),
                ),
                ("lease_epoch", models.BigIntegerField(default=0)),
                ("lease_until", models.DateTimeField(null=True)),
                ("cycled_at", models.DateTimeField(null=True)),
                ("error", models.TextField(blank=True)),
                ("swept_at", models.DateTimeField(null=True)),
                ("tenancy_digest", models.CharField(blank=True, max_length=64)),
                ("tenancy_due_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("submitted_by", models.CharField(max_length=200)),
                ("idempotency_key", models.CharField(blank=True, max_length=200)),
                ("fingerprint", models.CharField(blank=True, max_length=64)),
                ("name", models.CharField(max_length=100)),
                ("pools", models.JSONField()),
                ("image", models.CharField(max_length=500)),
                ("command", models.JSONField(default=list)),
                ("workers", models.PositiveIntegerField(default=1)),
                ("gpus", models.PositiveIntegerField()),
                ("cpu_millis", models.BigIntegerField(default=1000)),
                ("memory_bytes", models.BigIntegerField(default=2147483648)),
                ("topology", models.JSONField(null=True)),
                ("time_limit_s", models.PositiveIntegerField(null=True)),
                ("volumes", models.JSONField(default=list)),
                ("checkpoint", models.JSONField(null=True)),
                ("env", models.JSONField(default=dict)),
                ("labels", models.JSONField(default=dict)),
                ("tolerations", models.JSONField(default=list)),
                ("retries", models.PositiveIntegerField(default=0)),
                ("exclusive", models.BooleanField(default=False)),
                ("movable", models.BooleanField(default=True)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("waiting", "Waiting"),
                            ("starting", "Starting"),
                            ("running", "Running"),
                            ("stopping", "Stopping"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="waiting",
                        max_length=20,
                    ),
                ),
                ("message", models.TextField(blank=True)),
                ("submitted_at", models.DateTimeField(db_index=True, default=tenants.models.clock.now)),
                ("requeued_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                ("not_before", models.DateTimeField(null=True)),
                ("failures", models.PositiveIntegerField(default=0)),
                ("interruptions", models.PositiveIntegerField(default=0)),
                ("save_s", models.FloatField(null=True)),
                ("restore_s", models.FloatField(null=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="jobs", to="tenants.cluster"
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="jobs",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="jobs", to="tenants.tenant"
                    ),
                ),
                (
                    "tier",
                    models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name="+", to="tenants.tier"),
                ),
            ],
            options={
                "ordering": ["-pk"],
            },
        ),
        migrations.CreateModel(
            name="SimulatedState",
            fields=[
                (
                    "cluster",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="tenants.cluster",
                    ),
                ),
                ("runs", models.JSONField(default=dict)),
            ],
        ),
        migrations.AddField(
            model_name="appliedquota",
            name="pool",
            field=models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name="+", to="tenants.pool"),
        ),
        migrations.AddField(
            model_name="appliedquota",
            name="tenant",
            field=models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name="+", to="tenants.tenant"),
        ),
        migrations.AddField(
            model_name="attempt",
            name="pool",
            field=models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name="+", to="tenants.pool"),
        ),
        migrations.AddField(
            model_name="attempt",
            name="tenant",
            field=models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name="+", to="tenants.tenant"),
        ),
        migrations.AddField(
            model_name="checkpoint",
            name="attempt",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="checkpoints", to="scheduling.attempt"
            ),
        ),
        migrations.AddField(
            model_name="attempt",
            name="resumed_from",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="scheduling.checkpoint"
            ),
        ),
        migrations.CreateModel(
            name="FailedSave",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("image", models.CharField(max_length=500)),
                (
                    "tenant",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="tenants.tenant"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Hold",
            fields=[
                (
                    "job",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="hold",
                        serialize=False,
                        to="scheduling.job",
                    ),
                ),
                ("nodes", models.JSONField()),
                ("since", models.DateTimeField()),
            ],
        ),
        migrations.AddField(
            model_name="attempt",
            name="backfill_for",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="scheduling.job"
            ),
        ),
        migrations.AddField(
            model_name="attempt",
            name="job",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="attempts", to="scheduling.job"
            ),
        ),
        migrations.AddField(
            model_name="attempt",
            name="stopped_for",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="scheduling.job"
            ),
        ),
        migrations.CreateModel(
            name="JobEvent",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField()),
                ("actor", models.CharField(max_length=200)),
                ("action", models.CharField(max_length=30)),
                ("text", models.TextField()),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="events", to="scheduling.job"
                    ),
                ),
            ],
            options={
                "ordering": ["at", "pk"],
            },
        ),
        migrations.CreateModel(
            name="Node",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=253)),
                ("model", models.CharField(max_length=63)),
                ("gpus", models.PositiveIntegerField()),
                ("cpu_millis", models.BigIntegerField()),
                ("memory_bytes", models.BigIntegerField()),
                ("pods", models.PositiveIntegerField()),
                ("domains", models.JSONField(default=list)),
                ("taints", models.JSONField(default=list)),
                ("cordoned", models.BooleanField(default=False)),
                ("down_since", models.DateTimeField(null=True)),
                ("stuck_run", models.CharField(blank=True, max_length=63)),
                ("external_gpus", models.PositiveIntegerField(default=0)),
                ("external_cpu_millis", models.BigIntegerField(default=0)),
                ("external_memory_bytes", models.BigIntegerField(default=0)),
                ("external_pods", models.PositiveIntegerField(default=0)),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="nodes", to="tenants.cluster"
                    ),
                ),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.AddConstraint(
            model_name="appliedquota",
            constraint=models.UniqueConstraint(fields=("tenant", "pool"), name="one_applied_quota"),
        ),
        migrations.AddConstraint(
            model_name="failedsave",
            constraint=models.UniqueConstraint(fields=("tenant", "image"), name="one_record_per_image"),
        ),
        migrations.AddField(
            model_name="hold",
            name="pool",
            field=models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name="+", to="tenants.pool"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["state", "cluster"], name="scheduling__state_e27899_idx"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["tenant", "state"], name="scheduling__tenant__426e9d_idx"),
        ),
        migrations.AddConstraint(
            model_name="job",
            constraint=models.UniqueConstraint(
                condition=models.Q(("idempotency_key", ""), _negated=True),
                fields=("tenant", "idempotency_key"),
                name="one_job_per_key",
            ),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(fields=("job", "number"), name="attempts_are_numbered"),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(
                condition=models.Q(("ended_at", None)), fields=("job",), name="one_live_attempt"
            ),
        ),
        migrations.AddConstraint(
            model_name="node",
            constraint=models.UniqueConstraint(fields=("cluster", "name"), name="one_node_per_name"),
        ),
    ]
