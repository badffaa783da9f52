def write(context):
    return [{"role": "user", "content": f"Python on {context['vars']['topic']}"}]
