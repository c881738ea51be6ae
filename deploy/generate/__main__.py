from deploy.generate import render_files

if __name__ == "__main__":
    for path, text in render_files().items():
        path.write_text(text, encoding="utf-8")
