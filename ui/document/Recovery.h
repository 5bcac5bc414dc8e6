#pragma once

#include "ui/document/Document.h"

#include <QLockFile>

namespace seamline {

/// A copy of unsaved work under `~/.config/seamline/recovery`, which outlives only a process that dies.
/// It is a plan file like any other. A lock beside it tells other windows that its owner is alive.
class Recovery : public QObject {
    Q_OBJECT

public:
    /// Follows the document until either is destroyed, and then removes the copy.
    explicit Recovery(Document& document);
    ~Recovery() override;

    /// The copies whose owners have died, newest first.
    static QStringList orphans();
    /// Opens one as the unsaved plan that it was. Throws Error.
    static OpenRequest requestFor(const QString& copy);
    static void discard(const QString& copy);

private:
    void write();

    Document& m_document;
    QString m_copy;
    QLockFile m_lock;
    bool m_hasWarned = false;
    QThreadPool m_writer;
};

} // namespace seamline
