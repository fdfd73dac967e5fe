"""Which values look like credentials."""

import pytest

from tenants.formats.credentials import HIDDEN, Mask, masked

# Put together here, so that no scanner takes this file for a leak.
HUGGING_FACE, GITHUB, OPENAI = (prefix + "aB3dE6gH9jK2mN5pQ8sT1vW4" for prefix in ("hf_", "ghp_", "sk-proj-"))
PEM = "-----BEGIN OPENSSH {0}-----\nb3BlbnNzaC1rZXktdjEAAAAA\n-----END OPENSSH {0}-----".format("PRIVATE KEY")

CREDENTIALS = (
    "HF_TOKEN=abc WANDB_API_KEY=abcdef AWS_SECRET_ACCESS_KEY=/aB3d+E6 AWS_ACCESS_KEY_ID=minio PGPASSWORD=1234 "
    "DB_PASS=1234 MYSQL_PWD=x client_secret=x apiKey=x OPENAI_KEY=a1b2c3d4e5 GITHUB_TOKEN_2=x HF_TOKEN_READ=a1b2c3d4 "
    "GITHUB_PAT=x VAULT_SECRET_ID=x SECRET=x TOKEN=x BASIC_AUTH=ada:x SSH_PASSPHRASE=x API_KEYS=a1b2c3d4,e5f6 "
    "ACCESS_TOKEN=83749201837465 PASSWORD=$ecret S3_SECRET=x S3_SECRET_KEY=x K8S_TOKEN=x CACHE_PASSWORD=x "
    "IMAGE_PULL_TOKEN=x METRIC_TOKEN=x N8N_PASSWORD=x"
)
ORDINARY = (
    "MAX_TOKENS=512 TOKENIZER=gpt2 TOKENIZERS_PARALLELISM=false MAX_NEW_TOKENS=2048 TOTAL_TOKENS=300B TOKENS=1e9 "
    "TRAIN_TOKENS=300000000000 EOS_TOKEN=</s> PAD_TOKEN=pad TOKEN_DROPOUT=0.1 TOKEN_LIMIT=4096 PWD=/src KEY=lr "
    "HF_TOKEN_PATH=/run/hf SECRET_NAME=wandb GOOGLE_APPLICATION_CREDENTIALS=/etc/gcp/key.json USE_AUTH=1 AUTHOR=ada "
    "CACHE_KEY=v1-8d9e7f6a TEXT_KEY=content PUBLIC_KEY=a1b2c3d4e5f6 HF_TOKEN=$(SHARED) NUM_PASSES=3 MONKEY=banana1234 "
    "COMMIT=3f2a9c1d4b5e6f708192a3b4c5d6e7f8091a2b3c MODEL=meta-llama/Llama-3-8B REPO=git@example.com:a/b.git "
    "URL=https://example.com:8443/a@b MASTER_ADDR=host:29500 KEY_VALUE_HEADS=8 PASS_AT_K=10 HF_TOKEN= "
    "DATASET_KEY=wikitext103 N_PASS=3 INITIALIZER_TOKEN=toy TOKEN=${HF_TOKEN} TOKEN=${HF_TOKEN:-} TOKEN=${T:?unset} "
    "GOOGLE_APPLICATION_CREDENTIALS=/run/GCP.json PRETRAINED_TOKENS=/data/FineWeb-10B/train.bin S3_KEY=a/part-01.tar"
)


@pytest.mark.parametrize(("settings", "is_hidden"), [(CREDENTIALS, True), (ORDINARY, False)])
def test_a_setting_is_classified_alike_however_it_is_written(settings, is_hidden):
    def written(name, value):
        flag = f"--{name.lower().replace('_', '-')}"
        texts = [
            f"export {name}={value} && run",
            f'{{"{name}": "{value}"}}',
            f"run {flag} '{value}' --b",
            f"{name}: {value}",
        ]
        return [{name: value}, {"name": name, "value": value}, [flag, value], [f"{flag}={value}"], *texts]

    for name, value in (setting.split("=") for setting in settings.split()):
        assert list(map(masked, written(name, value))) == written(name, HIDDEN if is_hidden else value)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("{}", HUGGING_FACE),
        ("use {} here", OPENAI),
        ("git clone https://{}@example.com/a.git", GITHUB),
        ("postgres://ada:{}@db:5432/runs", "p@ss:w0rd"),
        ("redis://:{}@cache", "x"),
        ("https://example.com/a?part=1&token={}&b=2", "abc"),
        ("curl -H 'Authorization: Bearer {}' example.com", "a1b2c3d4e5"),
        ("curl -u ada:{} example.com", "hunter"),
        ("wandb login {} && run", "0123456789abcdef" * 2 + "01234567"),
        ("docker login -u ada -p {} example.com", "hunter"),
        ("docker run --env=HF_TOKEN={} a", "abc"),
        ("echo ${{HF_TOKEN:{}}}", "-abc"),
        ("{}\nrest", PEM),
        ('[{{"name":"HF_TOKEN","value":"{}"}}]', "abc"),
    ],
)
def test_a_credential_is_masked_in_any_text_or_command(text, value):
    assert masked({"NOTE": text.format(value)}) == {"NOTE": text.format(HIDDEN)}
    if "BEGIN" not in value:
        assert masked(text.format(value).split()) == text.format(HIDDEN).split()


def test_what_refers_to_a_secret_is_no_credential():
    reference = {"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": "hf", "key": "token-of-2024"}}}
    pod = {
        "env": [reference],
        "volumes": [{"secret": {"secretName": "team-2024-keys"}}],
        "tolerations": [{"key": "nvidia.com/gpu.product", "value": "H100"}],
        "topologyKey": "topology.kubernetes.io/zone",
        "command": ["sh", "-c", 'mkdir -p out && hf auth login --token "$HF_TOKEN"', "--no-auth", "train.py"],
    }
    assert masked(pod) == pod


def test_a_truncated_log_shows_no_part_of_a_credential():
    mask, log = Mask({"DB_PASSWORD": "correct-horse-battery"}), "using correct-horse-battery now"
    assert {mask.text(log, start) for start in range(6, 27)} == {f"{HIDDEN} now"}
    assert (mask.text(log[:20]), mask.text(log[12:])) == (f"using {HIDDEN}", f"{HIDDEN} now")
