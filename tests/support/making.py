"""What the tests of `make` share."""


def write(desk, jobs, **files):
    for name, text in {"gpuladder.yaml": jobs, **{f"{name}.sh": text for name, text in files.items()}}.items():
        (desk.code / name).write_text(text)


def did(run):
    return {job["name"]: (job["action"], job["state"]) for job in run.json()["jobs"]}


def reasons(run):
    return {job["name"]: job["reason"] for job in run.json()["jobs"] if job["action"] == "run"}
