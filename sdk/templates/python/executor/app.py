from bghost import Task, export_executor


@export_executor
def run(task: Task) -> str:
    return f"Hello, {task.arg(0)}!"
